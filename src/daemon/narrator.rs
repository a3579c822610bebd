//! Logs what has changed on the board, once.

use std::collections::HashMap;

use tracing::{info, warn};

use crate::app::board::Board;
use crate::model::progress::{Stage, execution_id};
use crate::model::task_status::State;

#[derive(Default)]
pub struct StateChangeLogger {
    /// The last thing said on each subject.
    said: HashMap<String, String>,
    /// What was already over when the daemon started is not news.
    has_looked: bool,
}

impl StateChangeLogger {
    pub fn tell(&mut self, board: &Board) {
        self.said.remove("trouble");
        let approved = &board.trunk.approved;
        self.say(
            "approval",
            format!(
                "in force: approval {} by {}",
                approved.commit.short(),
                approved.signer.principal
            ),
            false,
            false,
        );
        match board.trunk.reason() {
            Some(reason) => self.say("trunk", reason.to_string(), true, false),
            None => drop(self.said.remove("trunk")),
        }
        for card in board.tasks.iter().filter(|card| card.facts.path.is_some()) {
            let (id, state) = (&card.facts.id, card.state);
            let news = match (state, &card.reason) {
                (State::Queued, _) | (_, None) => format!("{id}: {state}"),
                (_, Some(reason)) => format!("{id}: {state}: {reason}"),
            };
            let subject = card.facts.path.as_deref().unwrap_or(id);
            self.say(
                subject,
                news,
                matches!(state, State::Failed | State::Invalid)
                    || state == State::Waiting && !card.is_withdrawn(),
                matches!(state, State::Done | State::Cancelled),
            );
        }
        for execution in &board.executions {
            let (line, state) = (&execution.entry.line, execution.progress.state);
            let place = execution
                .entry
                .target()
                .map(|target| format!(" on {target}"))
                .unwrap_or_default();
            let reason = execution
                .reason
                .as_ref()
                .filter(|_| !execution.is_settled())
                .map(|reason| format!(": {reason}"));
            let is_bad = matches!(state, Stage::Failed | Stage::Unknown);
            let is_old = execution.is_settled() && is_bad;
            if !is_old {
                let news = format!("{line}{place}: {state}{}", reason.unwrap_or_default());
                self.say(
                    &execution_id(execution.approval.commit, line),
                    news,
                    is_bad,
                    execution.is_settled(),
                );
            }
        }
        self.has_looked = true;
    }

    pub fn trouble(&mut self, trouble: &str) {
        self.say("trouble", trouble.into(), true, false);
    }

    fn say(&mut self, subject: &str, news: String, is_warning: bool, is_over: bool) {
        if self.said.get(subject) == Some(&news) {
            return;
        }
        match (is_over && !self.has_looked, is_warning) {
            (true, _) => {}
            (_, true) => warn!("{news}"),
            (_, false) => info!("{news}"),
        }
        self.said.insert(subject.into(), news);
    }
}
