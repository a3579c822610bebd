//! Text of each kind, made safe to show.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::base::text;
use crate::model::money::Usd;
use crate::model::spend::Usage;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;

/// A message that starts with any other word may start with a name, whose case must be kept.
const CAPITALISED_FIRST_WORDS: [&str; 13] = [
    "there", "this", "that", "the", "a", "no", "it", "its", "use", "start", "ask", "did", "only",
];

/// A state, as a coloured label. The word is also the class that gives the colour.
pub fn pill(word: &str) -> Markup {
    html! { span class={ "pill " (word) } { (word) } }
}

/// One of agentlab's own messages, in which backticks mark code.
pub fn message(message: &str) -> Markup {
    html! {
        @for (index, part) in text::line(message).split('`').enumerate() {
            @let is_between_backticks = index % 2 == 1;
            @if is_between_backticks { code { (part) } } @else { (part) }
        }
    }
}

/// As [`message`], for one that stands alone and so begins with a capital.
pub fn sentence(sentence: &str) -> Markup {
    let mut sentence = sentence.to_owned();
    let first_word = sentence.split_once(' ').map(|(word, _rest)| word);
    if first_word.is_some_and(|word| CAPITALISED_FIRST_WORDS.contains(&word)) {
        sentence[..1].make_ascii_uppercase();
    }
    message(&sentence)
}

/// Why a task is in its state, unless the state says it all. The commands for which the page has
/// buttons are left out.
pub fn task_reason(task: &TaskStatus) -> Option<String> {
    if task.reason_is_obvious() {
        return None;
    }
    let reason = task.reason.as_ref()?;
    Some(reason.without_commands())
}

/// Text that somebody else wrote, with its line breaks.
pub fn prose(words: &str) -> Markup {
    html! { div.prose { (text::block(words.trim())) } }
}

pub fn code_block(code: &str) -> Markup {
    html! { pre { code { (text::code(code)) } } }
}

/// The script rewrites it in the browser's time zone.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (at.strftime("%Y-%m-%d %H:%M UTC")) } }
}

/// Puts short details on one line, and leaves out the empty ones.
pub fn join_details(mut details: Vec<String>) -> String {
    details.retain(|detail| !detail.is_empty());
    text::line(&details.join(" · "))
}

/// What is known to have been spent, and apart from it what budgets count at a guess.
pub fn spent(usage: Usage) -> String {
    if usage.assumed_usd > Usd::ZERO {
        format!("{} + {} assumed", usage.usd, usage.assumed_usd)
    } else {
        usage.usd.to_string()
    }
}

/// The heading for what awaits the operator, who is not the reader if that is a client.
pub fn needs_a_person(context: &RequestContext) -> &'static str {
    if context.is_limited() {
        "Awaits us"
    } else {
        "Needs you"
    }
}
