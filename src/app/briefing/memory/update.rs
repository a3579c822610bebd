//! What a run is told when the work that it builds on has moved.

use std::fmt::Write;

use anyhow::Result;

use crate::app::briefing::{Briefing, BriefingRequest};
use crate::app::stacks;
use crate::base::text;
use crate::model::names::Sha;

/// Where a stacked run begins, in the repo that it has a clone of.
struct StackedStart {
    start: Sha,
    earlier_work: Sha,
    has_work_below: bool,
}

pub fn add(briefing: &mut Briefing, request: BriefingRequest<'_>) -> Result<()> {
    let facts = &request.status.facts;
    if let Some(project) = request.project
        && !project.conflicts.is_empty()
    {
        let paths = text::some_of(project.conflicts.iter().map(String::as_str));
        writeln!(
            briefing.text,
            "\n# Your branch conflicts\n\n\
             Your work has been moved onto `{}` as that now is, and conflicted in {}. A text file \
             has both sides between conflict marks, and any other is as you left it. Settle each so \
             that both sides keep their intent, check the result, and commit it.",
            project.run.branch,
            text::line(&paths)
        )?;
        return Ok(());
    }
    let Some(work) = &facts.work else {
        return Ok(());
    };
    let trunk = match request.project {
        Some(project) => &project.run.branch,
        None => &request.board.trunk.name,
    };
    let mut needs_merge = !facts.conflicts.is_empty();
    if let Some(stacked) = stacked_start(briefing, request, work.head)? {
        if !stacked.has_work_below {
            needs_merge = true;
        } else if stacked.start != stacked.earlier_work {
            writeln!(
                briefing.text,
                "\n# The work below yours has changed\n\n\
                 It is merged into your branch already, and `git diff {} HEAD` shows it. Check that \
                 your work still fits, and mend what does not.",
                stacked.earlier_work.short()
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

fn stacked_start(
    briefing: &Briefing,
    request: BriefingRequest<'_>,
    branch_head: Sha,
) -> Result<Option<StackedStart>> {
    if let Some(project) = request.project {
        let (Some(stack), Some(file)) = (project.run.stack, &project.file) else {
            return Ok(None);
        };
        return Ok(Some(StackedStart {
            start: project.run.start,
            earlier_work: file.work,
            has_work_below: project.mirror.contains(project.run.start, stack.below)?,
        }));
    }
    let Some(stack) = &briefing.stack else {
        return Ok(None);
    };
    Ok(Some(StackedStart {
        start: briefing.start,
        earlier_work: branch_head,
        has_work_below: stacks::is_up_to_date(request.repo, stack, briefing.start)?,
    }))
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
