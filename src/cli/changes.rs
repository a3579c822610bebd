//! Diffs, findings and code that will run, as `review` and `approve` both show them.

use super::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, paint, quote, say};
use crate::base::text;
use crate::gate::RunsEntry;
use crate::git::FileDiff;
use crate::model::config::Config;
use crate::model::records::Finding;
use crate::protocol::message::Block;

pub fn print_diff(diff: &FileDiff) {
    let notes: String = diff
        .notes
        .iter()
        .map(|note| format!("  {}", paint(YELLOW, note)))
        .collect();
    let size = paint(
        DIM,
        format!("{}, +{} -{}", diff.status, diff.additions, diff.deletions),
    );
    say!(
        "\n{}  {size}{notes}",
        paint(BOLD, format!("── {}", diff.path))
    );
    for line in text::code(&diff.patch).split_terminator('\n') {
        let style = match line.bytes().next() {
            Some(b'+') => GREEN,
            Some(b'-') => RED,
            Some(b'@') => CYAN,
            _ => anstyle::Style::new(),
        };
        say!("{style}{line}{style:#}");
    }
}

pub fn print_findings(findings: &[Finding]) {
    for Finding {
        rule,
        path,
        message,
    } in findings
    {
        let subject = if message.starts_with(path.as_str()) {
            String::new()
        } else {
            format!("{} ", paint(BOLD, path))
        };
        say!(
            "  {} {subject}{}",
            paint(RED, format!("{rule}:")),
            text::line(message)
        );
    }
}

/// The exact code, and all that its target gives it.
pub fn print_entry(entry: &RunsEntry, config: &Config) {
    let work = match &entry.work {
        Ok(work) => work,
        Err(cause) => return say!("  {} {}", paint(RED, "cannot run:"), text::line(cause)),
    };
    say!(
        "  {} on {} {}",
        paint(BOLD, &entry.line),
        paint(YELLOW, &work.target),
        paint(DIM, config.targets[&work.target].reach())
    );
    print_blocks("step", &work.steps);
    print_blocks("if a step fails, rollback", &work.rollback);
}

fn print_blocks(stage: &str, blocks: &[Block]) {
    for (block, number) in blocks.iter().zip(1..) {
        say!(
            "  {}",
            paint(
                DIM,
                format!("{stage} {number} ({})", block.language.interpreter()[0])
            )
        );
        quote(&text::code(&block.code));
    }
}
