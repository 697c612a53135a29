// What every page has: the theme, and buttons that copy. It runs before the first paint.
// `data-theme` also tells the style sheet that scripts work.
"use strict";

{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const KEY = "ocl-bench-theme";

  // A browser may refuse storage. The choice then lasts for this page.
  const withStorage = (action) => {
    try {
      return action(localStorage);
    } catch {
      return null;
    }
  };
  const systemTheme = () => (system.matches ? "dark" : "light");
  const apply = (theme = withStorage((storage) => storage.getItem(KEY)) ?? systemTheme()) => {
    root.dataset.theme = theme;
    document.getElementById("theme")?.setAttribute("aria-pressed", theme === "dark");
    dispatchEvent(new Event("themechange"));
  };
  apply();
  system.addEventListener("change", () => apply());

  const toggle = () => {
    const theme = root.dataset.theme === "dark" ? "light" : "dark";
    withStorage((storage) =>
      theme === systemTheme() ? storage.removeItem(KEY) : storage.setItem(KEY, theme),
    );
    apply(theme);
  };

  const copyFrom = (button) => {
    const label = button.textContent;
    const source = document.getElementById(button.dataset.copies);
    button.hidden = !navigator.clipboard;
    button.setAttribute("aria-live", "polite");
    button.addEventListener("click", async () => {
      button.textContent = await navigator.clipboard
        .writeText(source?.textContent ?? location.href)
        .then(() => "Copied", () => "The browser refused");
      setTimeout(() => (button.textContent = label), 1500);
    });
  };

  addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    button.setAttribute("aria-pressed", root.dataset.theme === "dark");
    button.addEventListener("click", toggle);
    document.querySelectorAll("[data-copies]").forEach(copyFrom);
  });
}
