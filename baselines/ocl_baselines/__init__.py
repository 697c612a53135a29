"""The methods that the two papers compare against."""
