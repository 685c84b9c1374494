import css from "@eslint/css";
import js from "@eslint/js";
import globals from "globals";

// interop/lint puts a copy of the console's pages here.
export default [
  { ...js.configs.recommended, files: ["**/*.js"] },
  { files: ["**/*.js"], rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["pages/**/*.js"], languageOptions: { globals: globals.browser } },
  {
    ...css.configs.recommended,
    files: ["pages/*.css"],
    language: "css/css",
    rules: {
      ...css.configs.recommended.rules,
      // Scripts and the other sheets set variables too.
      "css/no-invalid-properties": ["error", { allowUnknownVariables: true }],
      "css/use-baseline": ["error", { available: 2024 }],
    },
  },
];
