// `.ci/web` runs this from the root of the repository, so the paths start there.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "examples/web/unladen/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, ...globals.nodeBuiltin } },
    rules: { curly: "error", eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
  },
];
