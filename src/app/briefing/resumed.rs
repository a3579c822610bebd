//! The briefing for a run that goes on with an earlier run's session.

use super::Briefing;
use crate::base::text;
use crate::model::records::Received;

const INTRODUCTION: &str = "# A new run of the same task\n\n\
    Your last run has ended, and this one goes on from it. The clone is new: it has what was \
    committed, and nothing else of yours is left in the workspace. What follows replaces your \
    earlier briefing, and the end of the task says what is new.\n\n";

impl Briefing {
    /// The text, less the required reading that a session with this receipt has had as it is now.
    pub fn for_session_with(&self, known: &[Received]) -> String {
        let mut text = INTRODUCTION.to_owned();
        let mut done = 0;
        for (document, place) in self.receipt.iter().zip(&self.reading) {
            if known.contains(document) {
                text += &self.text[done..place.start];
                text += &format!(
                    "\n`{}` is as you were given it.\n",
                    text::line(&document.path)
                );
                done = place.end;
            }
        }
        text + &self.text[done..]
    }
}
