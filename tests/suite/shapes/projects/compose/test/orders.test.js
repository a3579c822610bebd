import assert from "node:assert/strict";
import test from "node:test";
import { revenue, sql } from "../src/orders.js";

test("the revenue is that of all orders", async (context) => {
  context.after(() => sql.end());
  assert.equal(await revenue(), 750);
});
