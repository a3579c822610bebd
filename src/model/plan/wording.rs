//! Words that tell a reader that the code near them is not an ordinary step.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// A paragraph of up to this many words is read as a label, as a heading is.
const MAX_LABEL_WORDS: usize = 6;

// The patterns in this file are compiled with the `x` flag, so their white space means nothing.

/// Words for undoing, which count anywhere in a sentence.
const UNDO: &str = r"
    \b( roll(s|ed|ing)?[\s-]?(it\s|this\s|that\s|them\s|everything\s|the\s\w+\s)?back\w*
      | undo(es|ing)? | revert\w* | back(ing)?[\s-]?out | downgrad\w+
      | (switch|go|change)(es|ing)?\s(it\s)?back
      | (put|set)(s|ting)?\s(\w+\s){0,4}back
      | (on|upon|after)\s(an?\s|any\s)?(failure|error|fail)\w*
      | (if|when|whenever|should|unless|case|event)\b.*\b
        ( fail\w*|wrong|breaks?|broken?|errors?|problems?|trouble
        | (not|n['’]t)\s(work|pass|start|respond|succeed|come))
      | rückgängig | zurückrollen | retour\s(en\s)?arrière | deshacer | reversión | reverter
      | desfazer | ripristin\w+ | terugdraai\w+ | откат\w* )\b
    | 回滚 | 回退 | ロールバック | 切り戻し | 롤백";

/// Words for an illustration or a choice, which count anywhere in a sentence.
const NOT_ALWAYS: &str = r"
    \b( (for|an?|as)\sexample(\.?$|\.?[^.\w]) | illustrat\w+ | for\sreference | by\shand
      | on\syour\s(own\s)?(laptop|machine) | the\sold\sway | no\slonger\suse
      | (do\snot|don['’]t|never|not\sto\sbe|only|already)\s(run|ran|execute)\w*
        (\s(this|it|the\s\w+))?
        (\s*$|\s*[:.]|\s(if|when|yet|before|until))
      | (if|as)\s(needed|necessary|required) )
    | \((optional|example|manual|later)\) | ^\[x\]";

// The next three are ordinary words too, so they count only at the start of a label or of a
// sentence that leads to code.
const OPENS_UNDO: &str = r"
    restor(e|ing|ation) | recover\w* | revers(e|al|ing)\s*($|the|this|it|:) | fall[\s-]?back
    | abort\w* | contingency | troubleshoot\w* | unwind\w* | failures? | in\scase | plan\sb
    | down\smigration | annul\w+";
const OPENS_NOT_ALWAYS: &str = r"
    if | unless | should | otherwise | or | else | examples?\s*($|[:\d\s]) | optional\w*
    | alternativ\w+ | option\s[a-z0-9] | manual(ly)? | locally | later
    | next\s(week|month|year|time)";
const OPENS_SUCCESS: &str = r"
    (on|upon|after)\ssuccess | (if|when|once)\b.*\b(succeed\w*|works|worked|is\swell|went\swell)
    | post[\s-]?(deploy|install|release)\w* | next\ssteps | always | finally
    | (in\s)?(either|any)\s(way|case) | regardless";

/// The stems of words that open the heading of an ordinary step.
const STEP_WORDS: &str = r"
    step phase stage part then next finally first second third last final
    activat add announc appl archiv back\s?up build bump chang check clean cleanup clear compil
    configur confirm connect convert cop creat cut deploy download drain dump enabl ensur export
    fetch finish flush generat grant health import index initiali[sz] install issu launch load
    lock mak migrat mount mov notif open patch prepar prov provision prun publish pull push
    record regist releas renew replac report rotat run scal seed send set setup ship smoke
    snapshot start swap switch sync tag tak tell test tid unpack updat upgrad upload valid
    validat verif wait warm writ";

/// What words suggest about a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// It is for when something has gone wrong.
    Undo,
    /// It is an illustration, a choice, or for a person to run.
    NotAlways,
    /// It is for when the steps have succeeded.
    Success,
}

fn anywhere(pattern: &str) -> Regex {
    Regex::new(&format!("(?ix){pattern}")).expect("valid")
}

/// Matches `words` after any number, as in "3." or "Step 3:", and a word or two that lead in.
fn at_start(words: &str) -> Regex {
    anywhere(&format!(
        r"^\P{{L}}* (step\s\d+\P{{L}}*)? ((only|but|and|how|to|emergency|disaster)\s)*
          ({words}) (\b|$|\s)"
    ))
}

/// For a heading or a label over a step, or the sentence that leads to it.
pub fn in_label_of_step(label: &str) -> Option<Hint> {
    static UNDO_WORDS: LazyLock<Regex> = LazyLock::new(|| at_start(OPENS_UNDO));
    static CONDITION: LazyLock<Regex> = LazyLock::new(|| at_start(OPENS_NOT_ALWAYS));
    if only_says_that_the_plan_stops(label) {
        return None;
    }
    if let Some(hint) = in_sentence_near_step(label) {
        return Some(hint);
    }
    if UNDO_WORDS.is_match(label) {
        return Some(Hint::Undo);
    }
    CONDITION.is_match(label).then_some(Hint::NotAlways)
}

/// For any other sentence near a step.
pub fn in_sentence_near_step(sentence: &str) -> Option<Hint> {
    static UNDO_WORDS: LazyLock<Regex> = LazyLock::new(|| anywhere(UNDO));
    static NOT_ALWAYS_WORDS: LazyLock<Regex> = LazyLock::new(|| anywhere(NOT_ALWAYS));
    let sentence = without_asides(sentence);
    if UNDO_WORDS.is_match(&sentence) {
        Some(Hint::Undo)
    } else if NOT_ALWAYS_WORDS.is_match(&sentence) {
        Some(Hint::NotAlways)
    } else {
        None
    }
}

/// A sentence without the words that are not about when the next block runs.
///
/// "…, so that we can roll back" gives a step's purpose. A sentence with "the rollback below" or
/// "the plan stops" tells of another part of the plan.
fn without_asides(sentence: &str) -> Cow<'_, str> {
    static ASIDE: LazyLock<Regex> = LazyLock::new(|| {
        anywhere(
            r"\b(so\s(that|we|it|you)|in\sorder|for\s(a|the|any)\srollback)\b.*
              | .*\b( the\srollback\s(below|section|will|can|\w+s)
                    | (plan|it)\s(stops|will\sstop))\b.*",
        )
    });
    ASIDE.replace(sentence, "")
}

/// "If this fails, the plan stops here." opens as a condition does, but is true of every plan.
///
/// This is stricter than [`without_asides`], since "If the plan stops here, run:" is a condition.
fn only_says_that_the_plan_stops(sentence: &str) -> bool {
    static WHOLE_SENTENCE: LazyLock<Regex> = LazyLock::new(|| {
        anywhere(r"^if\s(this|that|it)\sfails,?\sthe\splan\s(stops|will\sstop)(\st?here)?\.?$")
    });
    WHOLE_SENTENCE.is_match(sentence)
}

/// For a heading or a label over a block of the rollback, or the sentence that leads to it.
pub fn in_label_of_rollback(label: &str) -> Option<Hint> {
    static SUCCESS: LazyLock<Regex> = LazyLock::new(|| at_start(OPENS_SUCCESS));
    static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
        anywhere(
            r"\b(for|an?|as)\sexample(\.?$|\.?[^.\w]) | ^\P{L}*(example\b|optional)
              | \bby\shand | \bmanual(ly)?\b | \bfor\sreference",
        )
    });
    if SUCCESS.is_match(label) {
        return Some(Hint::Success);
    }
    EXAMPLE.is_match(label).then_some(Hint::NotAlways)
}

pub fn sentences(paragraph: &str) -> impl Iterator<Item = &str> {
    paragraph.split(". ").map(str::trim)
}

/// Whether a paragraph is written as a heading would be, or ends by pointing at what follows.
pub fn is_label(paragraph: &str) -> bool {
    let is_short = paragraph.split_whitespace().count() <= MAX_LABEL_WORDS;
    (is_short && !paragraph.ends_with('.')) || paragraph.ends_with(':')
}

/// Whether a sentence that follows a block is about that block.
pub fn points_back(sentence: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        anywhere(r"\b(run|use|execute)\s(the\s(\w+\s)?above|that)\b | \bthe\s(\w+\s)?above\sis\b")
    });
    WORDS.is_match(sentence)
}

/// Whether a heading can only mean "what to do if a step fails". "Rollback point" or "Roll back v2"
/// may not.
pub fn is_plain_rollback(heading: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        anywhere(
            r"^\P{L}* roll[\s-]?back
              (\s+(plan|steps?|procedure|process|strategy|instructions|script|commands))?
              \W* ((only\s+)?(if|on|when|in\s+case)\b.*)? $",
        )
    });
    PLAIN.is_match(heading) && in_label_of_rollback(heading).is_none()
}

/// Whether a line of prose says, as front matter might, that the plan should not run now.
pub fn says_to_hold(line: &str) -> bool {
    static HOLD: LazyLock<Regex> = LazyLock::new(|| {
        anywhere(
            r"^\W* ( (not[\s_-]?before|dry[\s_-]?run|run[\s_-]?(at|after)) \W*:\s*\S
                   | status\W*:\W*(draft|wip|on\s+hold|blocked|cancell?ed)
                   | run\s+(this|it)(\s+plan)?\s+
                     (on\s+\w+day|after\s+\d|at\s+\d|during|tomorrow|tonight|next\s+week)
                   | (draft|wip)\s*(:|\]|$)
                   | (do\s+not|don['’]t)\s+(run|apply|execute)(\s+(this|it)(\s+plan)?)?
                     (\s+(yet|before|until)\b|\W*$) )",
        )
    });
    HOLD.is_match(line)
}

/// Whether a line of code is a comment such as `# Rollback:`, which sets apart the lines after it.
pub fn is_undo_comment(line: &str) -> bool {
    let Some(comment) = line.strip_prefix('#') else {
        return false;
    };
    let words = comment.trim_matches(|mark: char| !mark.is_alphanumeric() && mark != ':');
    let title = words.split_once(':').map_or(words, |(title, _)| title);
    let is_title = words.ends_with(':') || title.split_whitespace().count() <= 2;
    is_title && in_sentence_near_step(title) == Some(Hint::Undo)
}

/// Whether a heading plainly carries on from the steps before it: it has a number, or opens as a
/// step does.
///
/// No list could hold every way of saying "undo", so after the first step a heading has to be a
/// known kind.
pub fn is_next_step(heading: &str) -> bool {
    static KNOWN: LazyLock<Regex> = LazyLock::new(|| {
        let words = STEP_WORDS.split_whitespace().collect::<Vec<_>>().join("|");
        anywhere(&format!(
            r"^\W*\d | ^\P{{L}}* ((post|pre|re)[\s-]?)? ({words})
              (e|s|es|ed|y|p?ing|ion|ation|ication|ment)? \b"
        ))
    });
    KNOWN.is_match(heading)
}

/// The first placeholder such as `<username>` that a shell would take for a redirection.
pub fn placeholder(code: &str) -> Option<&str> {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| anywhere(r#"(?m) ^[^\n\#'"]* [\ =/] (<[a-z][\w-]+>)"#));
    // What follows `<<` may be any text, such as HTML.
    let commands = code.split_once("<<").map_or(code, |(before, _)| before);
    Some(PLACEHOLDER.captures(commands)?.get(1)?.as_str())
}
