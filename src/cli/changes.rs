//! Diffs, findings and code that will run, as `review` and `approve` both show them.

use super::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, heading, paint, quote, say};
use crate::app::review::previews::TargetPreview;
use crate::app::review::terms;
use crate::base::text;
use crate::gate::RunsEntry;
use crate::git::{Change, FileDiff, LineKind, Repo};
use crate::model::config::Config;
use crate::model::records::{Finding, Rule};
use crate::protocol::message::Block;
use anyhow::Result;

pub fn print_diffs(repo: &Repo, changes: &[Change]) -> Result<()> {
    for diff in repo.readable_diffs(changes)? {
        print_diff(&diff);
    }
    Ok(())
}

fn print_diff(diff: &FileDiff) {
    let size = format!(
        "{}, +{} -{}",
        diff.describe_status(),
        diff.additions,
        diff.deletions
    );
    let mut header = vec![paint(BOLD, format!("── {}", diff.path)), paint(DIM, size)];
    header.extend(diff.notes.iter().map(|note| paint(YELLOW, note)));
    say!("\n{}", header.join("  "));
    for line in &diff.lines {
        let style = match line.kind {
            LineKind::Added => GREEN,
            LineKind::Removed => RED,
            LineKind::HunkHeader => CYAN,
            LineKind::Context | LineKind::NoNewline => anstyle::Style::new(),
        };
        let mut painted = String::new();
        for piece in diff.pieces_of(line) {
            let style = if piece.is_changed {
                style.invert()
            } else {
                style
            };
            painted += &format!("{style}{}{style:#}", text::code(piece.text));
        }
        say!("{painted}");
    }
}

pub fn print_findings(findings: &[Finding]) {
    for finding in findings {
        let mut line = paint(RED, format!("{}:", finding.rule));
        // The message of a broken plan names the plan itself.
        if finding.rule != Rule::Plan {
            line += &format!(" {}", paint(BOLD, &finding.path));
        }
        say!("  {line} {}", text::line(&finding.message));
    }
}

/// Prints the exact code, and all that its target gives it.
pub fn print_entry(entry: &RunsEntry, config: &Config) {
    let work = match &entry.work {
        Ok(work) => work,
        Err(cause) => {
            let cause = text::line(&cause.to_string());
            say!("  {} {cause}", paint(RED, "cannot run:"));
            return;
        }
    };
    say!(
        "  {} on {} {}",
        paint(BOLD, &entry.line),
        paint(YELLOW, &work.target),
        paint(DIM, config.targets[&work.target].reach())
    );
    if let Some(project) = &work.project {
        say!(
            "  {}",
            paint(YELLOW, format!("from the files of {project}"))
        );
    }
    print_blocks("step", &work.steps);
    print_blocks("if a step fails, rollback", &work.rollback);
    for sentence in terms::describe(entry, config) {
        say!("  {}", paint(YELLOW, text::code(&sentence)));
    }
}

pub fn print_previews(previews: &[TargetPreview]) {
    for preview in previews {
        heading(&format!(
            "Preview on {}: {}",
            preview.target,
            preview.word()
        ));
        let remark = preview.remark();
        if !remark.is_empty() {
            say!("  {}", paint(YELLOW, remark));
        }
        if !preview.output().is_empty() {
            quote(preview.output());
        }
    }
}

fn print_blocks(stage: &str, blocks: &[Block]) {
    for (block, number) in blocks.iter().zip(1..) {
        let interpreter = block.language.interpreter()[0];
        let label = format!("{stage} {number} ({interpreter})");
        say!("  {}", paint(DIM, label));
        quote(&text::code(&block.code));
    }
}
