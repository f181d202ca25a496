// Chooses between the light and the dark look. The choice is kept for this browser.

export const THEMES = ["System", "Light", "Dark"];

export const currentTheme = () => localStorage.getItem("theme") ?? "System";

export function applyTheme() {
  document.documentElement.dataset.theme = currentTheme().toLowerCase();
}

export function chooseTheme(name) {
  localStorage.setItem("theme", name);
  applyTheme();
}
