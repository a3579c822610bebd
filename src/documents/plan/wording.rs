//! Words that tell a reader that the code after them is not an ordinary step.

use std::sync::LazyLock;

use regex::Regex;

/// A paragraph of up to this many words is read as a label, as a heading is.
const MAX_LABEL_WORDS: usize = 6;

const UNDO: &str = r"roll(s|ed|ing)?[ -]?(it |this |that |them |everything |the \w+ )?back\w*|undo\w*|revert\w*|revers(e|al|ing)
    |back(ing)?[ -]?out|fall[ -]?back|restor(e|ing|ation)|recover\w*|abort\w*|contingency|troubleshoot\w*|unwind\w*
    |(on|upon|after) (an? |any )?(failure|error|fail)\w*|failure|go(es|ing)? wrong|in case|plan b|down migration
    |rückgängig|zurückrollen|retour (en )?arrière|annul\w+|deshacer|reversión|reverter|desfazer|ripristin\w+|terugdraai\w+|откат\w*";
const UNDO_WITHOUT_SPACES: &str = "回滚|回退|ロールバック|切り戻し|롤백";
const NOT_ALWAYS: &str = r"examples?|illustrat\w+|optional\w*|alternativ\w+|option [a-z0-9]|for reference|by hand|manual(ly)?
    |(do not|don['’]t|never|not to|not to be|only|already) (run|ran|execute)\w*|not run|locally|on your (laptop|machine)
    |if (needed|necessary|required)|as needed|later";
const SUCCESS: &str = r"(on|upon|after) success|succeed\w*|if (it|this|that|all) (works|worked|is well|went well)|always|finally
    |(in )?(either|any) (way|case)|regardless|clean[ -]?up";

/// What words suggest about the block that follows them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// It is for when something has gone wrong.
    Undo,
    /// It is an illustration, a choice, or for a person to run.
    NotAlways,
    /// It is for when the steps have succeeded.
    Success,
}

fn any_of(alternatives: &str) -> Regex {
    let alternatives: String = alternatives.lines().map(str::trim_start).collect();
    Regex::new(&format!(r"(?i)\b({alternatives})\b")).expect("valid")
}

/// For a heading or a label over a step.
pub fn about_step(label: &str) -> Option<Hint> {
    static UNDO_WORDS: LazyLock<Regex> = LazyLock::new(|| any_of(UNDO));
    static CONDITION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^\P{L}*(step \d+\W*)?(only |but |and )?(if|unless|should|otherwise|or|else)\b")
            .expect("valid")
    });
    if UNDO_WORDS.is_match(label) || UNDO_WITHOUT_SPACES.split('|').any(|word| label.contains(word)) {
        return Some(Hint::Undo);
    }
    if is_not_always(label) || CONDITION.is_match(label) {
        return Some(Hint::NotAlways);
    }
    None
}

/// For a heading or a label over a block of the rollback.
pub fn about_rollback(label: &str) -> Option<Hint> {
    static SUCCESS_WORDS: LazyLock<Regex> = LazyLock::new(|| any_of(SUCCESS));
    if SUCCESS_WORDS.is_match(label) {
        return Some(Hint::Success);
    }
    is_not_always(label).then_some(Hint::NotAlways)
}

fn is_not_always(label: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| any_of(NOT_ALWAYS));
    WORDS.is_match(label)
}

/// The part of a paragraph that introduces the code after it, if any part does.
pub fn introduction(paragraph: &str) -> Option<&str> {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^(to|if|in case|on|should|unless|otherwise|or|only)\b").expect("valid")
    });
    let paragraph = paragraph.trim();
    if is_label(paragraph) {
        return Some(paragraph);
    }
    // "Rollback: put the old file back." starts with a label.
    if let Some((label, _)) = paragraph.split_once([':', '.'])
        && label.split_whitespace().count() <= 2
        && about_step(label).is_some()
    {
        return Some(label);
    }
    let last_sentence = paragraph.rsplit(". ").next()?.trim_start();
    (last_sentence.ends_with(':') || OPENING.is_match(last_sentence)).then_some(last_sentence)
}

pub fn is_label(paragraph: &str) -> bool {
    paragraph.split_whitespace().count() <= MAX_LABEL_WORDS
}

/// Whether a heading can only mean "what to do if a step fails". "Rollback point" or "Roll back v2" may not.
pub fn is_plain_rollback(heading: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?ix)^\P{L}* roll[\s-]?back (\s+(plan|steps?|procedure|instructions|script|commands))?
              \W* ((only\s+)?(if|on|when|in\s+case)\b.*)? $",
        )
        .expect("valid")
    });
    PLAIN.is_match(heading) && !is_not_always(&heading.to_lowercase().replace("if needed", ""))
}

/// Whether a line of prose says, as front matter might, that the plan should not run now.
pub fn says_to_hold(line: &str) -> bool {
    static HOLD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?ix)^\W* ( (not[\s_-]?before|dry[\s_-]?run|run[\s_-]?(at|after)|schedule) \W*:\s*\S
                        | status\W*:\W*(draft|wip|on\s+hold|blocked|cancell?ed)
                        | (draft|wip)\s*(:|\]|$)
                        | (do\s+not|don['’]t)\s+(run|apply|execute)(\s+(this|it|yet|before|until)\b|\W*$) )",
        )
        .expect("valid")
    });
    HOLD.is_match(line)
}

/// Whether a line of code is a comment such as `# Rollback:`, which sets apart the lines after it.
pub fn is_undo_comment(line: &str) -> bool {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)^#+\W*(to )?(roll(ing)?[ -]?back|undo|revert|on failure)( (steps?|plan|this|it))?\W*$",
        )
        .expect("valid")
    });
    COMMENT.is_match(line)
}
