//! Spending by client.
