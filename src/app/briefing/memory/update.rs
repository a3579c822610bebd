//! What a run is told when the work that it builds on has moved.

use std::fmt::Write;

use anyhow::Result;

use crate::app::briefing::{Briefing, BriefingRequest};
use crate::app::stacks;
use crate::base::text;

pub fn add(briefing: &mut Briefing, request: BriefingRequest<'_>) -> Result<()> {
    let facts = &request.status.facts;
    let Some(work) = &facts.work else {
        return Ok(());
    };
    let trunk = match request.project {
        Some(project) => &project.run.branch,
        None => &request.board.trunk.name,
    };
    let mut needs_merge = !facts.conflicts.is_empty();
    if let Some(stack) = &briefing.stack {
        needs_merge |= !stacks::is_up_to_date(request.repo, stack, briefing.start)?;
        if briefing.start != work.head {
            writeln!(
                briefing.text,
                "\n# The work below yours has changed\n\n\
                 It is merged into your branch already, and `git diff {} HEAD` shows it. Check that \
                 your work still fits, and mend what does not.",
                work.head.short()
            )?;
            needs_merge = false;
        }
    }
    if needs_merge {
        let instructions = merge_instructions(trunk, &facts.conflicts);
        writeln!(briefing.text, "\n# Your branch conflicts\n\n{instructions}")?;
    }
    Ok(())
}

pub fn merge_instructions(trunk: &str, conflicts: &[String]) -> String {
    let mut paths = text::some_of(conflicts.iter().map(String::as_str));
    if !paths.is_empty() {
        paths = format!(" (in {})", text::line(&paths));
    }
    format!(
        "`{trunk}` has moved on. Run `git merge {trunk}`, resolve any conflicts{paths} so that \
         both sides keep their intent, check the result, and commit the merge."
    )
}
