//! Tickets from a help desk and from a mailbox, and the files that go with a task. Those from a
//! forge are tested with the forges.

mod attachments;
mod desk;
mod mail;

use serde_json::Value;

use crate::support::{Lab, array};

/// A ticket's text that makes the scripted agent copy the attached files into its clone.
pub const WORK: &str = "#!script
echo line >>code.txt
cp ~/attachments/* . 2>/dev/null || true
mkdir -p $AGENTLAB_OUTPUT/agentlab
echo 'It rounds half up now.' >$AGENTLAB_OUTPUT/agentlab/message.md
exit
";

pub fn proposals(lab: &Lab) -> Vec<Value> {
    array(&lab.json(&["status"])["proposals"]).to_vec()
}
