import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { libraryVersion } from "../src/about.js";

test("the library's version is its latest tag", () => {
  assert.equal(libraryVersion(), "v2");
});

test("the bundle has the files of both submodules", () => {
  assert.equal(readFileSync("dist/bundle", "utf8"), "two\ndeep\n");
});
