//! The handlers of `/api/v1/`. A comment on a field of an input or an output is published in the
//! OpenAPI document.

pub mod approvals;
pub mod chats;
pub mod choices;
pub mod downloads;
pub mod event_stream;
pub mod events;
mod inbox;
pub mod logs;
pub mod pauses;
pub mod reports;
pub mod tasks;
pub mod uploads;
