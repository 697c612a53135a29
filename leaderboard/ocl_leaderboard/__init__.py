"""From runs to ranked boards, and from those to tables and a site. Internal to ocl-bench."""
