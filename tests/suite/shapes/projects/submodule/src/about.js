import { execSync } from "node:child_process";

export function libraryVersion() {
  return execSync("git describe HEAD^", { cwd: "vendor/lib", encoding: "utf8" }).trim();
}
