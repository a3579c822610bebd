//! A model's turn, in each vendor's API.

#[path = "../../../src/agents/stand_in.rs"]
mod stand_in;

pub use stand_in::Turn;
use stand_in::{Answer, Asked};

use super::model::{Model, Reply, Request};

/// Made-up keys, by the variables that agentlab looks in.
pub const KEYS: [(&str, &str); 3] = [
    ("ANTHROPIC_API_KEY", "made-up-anthropic-key"),
    ("OPENAI_API_KEY", "made-up-openai-key"),
    ("GEMINI_API_KEY", "made-up-gemini-key"),
];

/// A model that runs these commands, one a turn, and then says `last_words`.
pub fn scripted(commands: &[&str], last_words: &str) -> Model {
    let mut turns: Vec<Turn> = commands
        .iter()
        .map(|command| Turn::Shell((*command).into()))
        .collect();
    turns.push(Turn::Say(last_words.into()));
    Model::start(move |request| next(request, &turns))
}

/// Replies with the turn that the conversation has come to. The last turn repeats.
pub fn next(request: &Request, turns: &[Turn]) -> Reply {
    let index = turns_taken(request).min(turns.len() - 1);
    reply(request, &turns[index])
}

pub fn turns_taken(request: &Request) -> usize {
    stand_in::turns_taken(&request.body)
}

pub fn reply(request: &Request, turn: &Turn) -> Reply {
    let asked = Asked {
        path: &request.path,
        body: &request.body,
    };
    match stand_in::reply(&asked, turn) {
        Answer::Json(body) => Reply::json(200, &body),
        Answer::Events(events) => Reply::events(events),
    }
}
