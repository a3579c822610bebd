//! The questions that a task's runs have asked, and which of them an answer is for.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::base::problem::refuse;
use crate::base::text;
use crate::model::task_status::{State, TaskStatus};

/// How much of a question is repeated in an error.
const MAX_QUOTED_CHARS: usize = 600;

pub struct Question<'a> {
    /// A task's questions are numbered from 1.
    pub number: usize,
    /// The number of the run that asked it.
    pub run: usize,
    pub text: &'a str,
}

/// Which question an answer is for. It is stored in the inbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answering {
    /// Whichever question is open.
    #[default]
    Open,
    Number(usize),
    /// The sender named no question and may have read an old message, so the answer is taken only
    /// if the task has asked just one.
    OnlyOne,
}

impl TaskStatus {
    /// Every question that its runs have asked, oldest first.
    pub fn questions(&self) -> Vec<Question<'_>> {
        let mut questions = Vec::new();
        for run in self.facts.runs() {
            if let Some(end) = &run.end
                && let Some(text) = &end.question
            {
                questions.push(Question {
                    number: questions.len() + 1,
                    run: run.number,
                    text,
                });
            }
        }
        questions
    }

    pub fn open_question(&self) -> Option<Question<'_>> {
        if self.state != State::Asking {
            return None;
        }
        self.questions().pop()
    }
}

impl Question<'_> {
    /// Its number and its text, for an error.
    pub(super) fn describe(&self) -> String {
        let text = text::short(self.text, MAX_QUOTED_CHARS);
        format!("question {}: \"{text}\"", self.number)
    }
}

impl Answering {
    /// Refuses an answer that may be meant for another question than the open one.
    pub fn check(self, task: &TaskStatus, open: &Question<'_>) -> Result<()> {
        let id = &task.facts.id;
        let number = open.number;
        let question = open.describe();
        match self {
            Self::Number(named) if named != number => refuse!(
                Conflict,
                "question {named} of {id} is not open, so nothing was committed; it now asks \
                 {question}",
                "answer question {number} instead"
            ),
            Self::OnlyOne if number > 1 => refuse!(
                Conflict,
                "{id} has asked more than one question, so nothing was committed; it now asks \
                 {question}",
                "to answer that one, send: /answer {id}#{number} TEXT (through the API, add the \
                 task's `seen`)"
            ),
            _ => Ok(()),
        }
    }
}
