// Starts the Chromium that CHROMIUM names, or else the one on the PATH.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

export function launch() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM || onPath.find(existsSync);
  if (!executablePath) {
    throw new Error("there is no chromium on the PATH; install it, or set CHROMIUM to a browser's path");
  }
  // Chromium does not start as root with its sandbox.
  return chromium.launch({ executablePath, chromiumSandbox: process.getuid?.() !== 0, args: ["--disable-quic"] });
}
