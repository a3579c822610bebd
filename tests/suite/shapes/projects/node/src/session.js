import ms from "ms";

export function expiresAt(start) {
  return start + ms("1m");
}
