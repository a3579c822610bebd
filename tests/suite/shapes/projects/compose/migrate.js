import { sql } from "./src/orders.js";

// This fails unless the database is fresh.
await sql`create table orders (cents integer)`;
await sql`insert into orders values (300), (450)`;
await sql.end();
