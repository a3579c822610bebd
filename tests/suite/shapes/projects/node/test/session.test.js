import assert from "node:assert/strict";
import test from "node:test";
import { expiresAt } from "../src/session.js";

test("a session lasts an hour", () => {
  assert.equal(expiresAt(0), 3_600_000);
});
