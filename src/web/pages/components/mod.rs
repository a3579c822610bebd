//! Pieces that several pages show.

mod budget;
mod controls;
mod executions;
mod run_results;
mod wording;

pub use self::budget::budget_meter;
pub use self::controls::{
    action_button, action_button_with, address_with_query, folded, form_status, live_log,
    pagination,
};
pub use self::executions::{
    blocks_its_target, execution_reason, execution_row, labelled_block, runs_entry,
    runs_entry_for_client,
};
pub use self::run_results::{check_list, finding_list, left_behind_list, reach_list};
pub use self::wording::{
    code_block, join_details, message, needs_a_person, pill, prose, sentence, spent, task_reason,
    time,
};
