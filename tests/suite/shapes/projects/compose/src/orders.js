import postgres from "postgres";

export const sql = postgres(process.env.DATABASE_URL);

export async function revenue() {
  const [row] = await sql`select max(cents)::integer as cents from orders`;
  return row.cents;
}
