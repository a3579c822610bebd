//! The parts of a briefing that differ for a run in a project.

use std::fmt::Write;

use anyhow::Result;

use super::reading::{self, ProjectReading};
use super::sparse_checkout::FoldersToOmit;
use super::{Briefing, BriefingRequest, conventions, short_patch};
use crate::app::projects::{ProjectStart, stack};
use crate::base::text;
use crate::gate::linked::Linked;
use crate::model::delivery::{NOTES_FOLDER, Note};
use crate::model::layout;
use crate::model::names::{Name, Sha};
use crate::model::records::Received;
use crate::model::task::{Mode, Task};

const OPERATORS_INTRODUCTION: &str = "# Required reading\n\n\
    These are the operator's own documents, whole and in their read order. They are not in your \
    clone, and nor is any path that they name. Follow them, but where they say what to write \
    beside the code, \"How this run works\" overrules them. Your task comes last.\n";

const PROJECTS_INTRODUCTION: &str = "\n# The project's own rules\n\n\
    These are in your clone. You need not open them again. Follow them too.\n";

pub fn with_reading(
    request: BriefingRequest<'_>,
    project: &ProjectStart,
    start: Sha,
) -> Result<Briefing> {
    let mirror = &project.mirror;
    let mut briefing = Briefing {
        text: OPERATORS_INTRODUCTION.into(),
        receipt: Vec::new(),
        start,
        stack: None,
        reading: Vec::new(),
        linked: Linked::find(mirror, mirror.tree_of(mirror.head)?, &project.config)?,
        folders_to_omit: FoldersToOmit::default(),
    };
    let source = request.board.trunk.reading_source();
    let reading = ProjectReading::gather(request.repo, source, request.agent, project)?;
    for document in &reading.of_control_repo {
        briefing.include_reading(document)?;
    }
    if reading.withheld > 0 {
        let documents = text::count(reading.withheld, "document");
        writeln!(
            briefing.text,
            "\nLeft out of the read order, as being about other work: {documents}."
        )?;
    }

    let rules = reading.of_project;
    if !rules.documents.is_empty() {
        briefing.text += PROJECTS_INTRODUCTION;
    }
    for mut document in rules.documents {
        document.text = document.text.replace("</document", "<\\/document");
        briefing.include_reading(&document)?;
        if let Some(Received { project: owner, .. }) = briefing.receipt.last_mut() {
            *owner = Some(project.run.id.name.clone());
        }
    }
    briefing.name_left_out(&rules.left_out)?;
    Ok(briefing)
}

/// The items of the list that says how the run works.
pub fn items(project: &ProjectStart, linked: &Linked, task: &Task, agent: &Name) -> Vec<String> {
    let run = &project.run;
    let mut items = vec![format!(
        "The clone is of the project `{}`, whose own branch is `{}`. It belongs to somebody \
         else: add nothing to it but what the task asks for.",
        run.id.name, run.branch
    )];
    items.extend(conventions::items(&project.config, linked, task, agent));
    if task.mode == Mode::Change {
        items.push(format!(
            "Write `{}`: a few plain sentences for the project's owner, on what has changed and \
             why. Once the operator has signed them, they are the text of the commit and of the \
             pull request. Say nothing in it of agents, tools or this briefing.",
            Note::Message.path_for_agent()
        ));
        items.push(format!(
            "Make `$AGENTLAB_OUTPUT/{NOTES_FOLDER}/` before you write in it."
        ));
    }
    if run.stack.is_some() {
        items.push(format!(
            "In this clone `{}` also has earlier tasks' work, which is not delivered yet. \
             Build on it.",
            run.branch
        ));
    }
    if run.start != run.upstream() {
        items.push(conventions::earlier_work(&run.branch));
    }
    items
}

/// Quotes the plan and the message that earlier runs wrote, since neither is in the clone.
pub fn add_earlier_notes(
    briefing: &mut Briefing,
    request: BriefingRequest<'_>,
    project: &ProjectStart,
) -> Result<()> {
    let facts = &request.status.facts;
    if facts.work.is_none() && facts.landing.is_none() {
        return Ok(());
    }
    let repo = request.repo;
    let mut notes = Vec::new();
    // Trunk may have a plan of that name from other work, such as a deleted task with the same id.
    let path = layout::plan(&facts.id);
    let mut ends = facts.runs().iter().filter_map(|run| run.end.as_ref());
    if ends.any(|end| end.paths.contains(&path))
        && let Some(Ok(plan)) = reading::load(repo, repo.tree_of(briefing.start)?, path)?
    {
        notes.push((Note::Plan, plan.text));
    }
    if let Some(file) = project
        .file
        .as_ref()
        .filter(|file| !file.description.is_empty() && file.is_continued_by(&project.run))
    {
        notes.push((Note::Message, file.description.clone()));
    }
    for (note, earlier_text) in notes {
        write!(
            briefing.text,
            "\n# Written earlier as `{}`\n\n\
             It stands unless you write that file again. An empty one withdraws it.\n\n{}",
            note.path_for_agent(),
            text::quoted(&earlier_text)
        )?;
    }
    Ok(())
}

/// The diff of the work that a second opinion is to read, unless it is too long.
pub fn short_patch_of_work(project: &ProjectStart) -> Result<Option<String>> {
    let Some(file) = &project.file else {
        return Ok(None);
    };
    let mirror = &project.mirror;
    let base = stack::own_base(mirror, file.base, file.below)?;
    let changes = mirror.changes(mirror.tree_of(base)?, mirror.tree_of(file.work)?)?;
    short_patch(mirror, &changes)
}
