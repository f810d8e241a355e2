import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  js.configs.recommended,
  {
    rules: {
      "eqeqeq": "error",
      "no-eval": "error",
      "prefer-const": "error",
      // Names come from the model, and must stay text.
      "no-restricted-properties": [
        "error",
        {property: "innerHTML"},
        {property: "outerHTML"},
        {property: "insertAdjacentHTML"},
      ],
    },
  },
  // The scripts of the pages that `reprise` writes.
  {
    files: ["python/**/*.js"],
    languageOptions: {sourceType: "script", globals: globals.browser},
    rules: {"strict": ["error", "global"]},
  },
  {
    files: ["tests/**/*.mjs"],
    languageOptions: {globals: {...globals.browser, ...globals.node}},
  },
  ...typescript.configs.strictTypeChecked.map((each) => ({...each, files: ["web/**/*.ts"]})),
  {
    files: ["web/**/*.ts"],
    languageOptions: {
      parserOptions: {
        project: "web/tsconfig.tools.json",
        tsconfigRootDir: `${import.meta.dirname}/../..`,
      },
    },
    rules: {"@typescript-eslint/restrict-template-expressions": ["error", {allowNumber: true}]},
  },
];
