// The values of the controls marked data-setting, which persist in localStorage.
import { getElement } from "#dom";
import { clamp } from "#intervals";

const STORAGE_KEY = "ictaflow-review-settings";

export function getSetting(id) {
  return getElement(id).value;
}

export function getNumericSetting(id) {
  return Number(getSetting(id));
}

export function restoreSettings() {
  const controls = [...document.querySelectorAll("[data-setting]")];
  try {
    const stored = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? {};
    for (const control of controls) {
      const value = stored[control.id];
      const isValid = !control.options || [...control.options].some((option) => option.value === value);
      if (value && isValid) control.value = value;
    }
  } catch (error) {
    console.warn("The settings could not be read", error);
  }
  for (const control of controls) control.addEventListener("change", () => storeSettings(controls));
}

function storeSettings(controls) {
  const values = Object.fromEntries(controls.map(({ id, value }) => [id, value]));
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(values));
  } catch (error) {
    console.warn("The settings could not be stored", error);
  }
}

function selectOption(menu, option) {
  menu.value = option.value;
  menu.dispatchEvent(new Event("change", { bubbles: true }));
}

// Moves `step` options through a menu, stopping at its ends.
export function stepMenu(id, step) {
  const menu = getElement(id);
  selectOption(menu, menu.options[clamp(menu.selectedIndex + step, 0, menu.length - 1)]);
}

// Moves `step` enabled options through a menu, wrapping around.
export function cycleMenu(id, step) {
  const menu = getElement(id);
  const options = [...menu.options].filter((option) => !option.disabled || option.selected);
  const index = options.findIndex((option) => option.selected);
  if (!menu.disabled) selectOption(menu, options.at((index + step) % options.length));
}
