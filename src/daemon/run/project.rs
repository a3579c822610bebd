//! Turns a run's work in a project into a commit for its task's branch in the control repo: the
//! handoff, the plan, and the delivery file that names the code.

use std::fs;

use anyhow::{Context, Result};

use super::RunContext;
use super::collect::MAX_PATHS;
use super::place::{self, RunWork};
use crate::app::projects;
use crate::base::text;
use crate::gate::policy::{BranchReview, Policy, ProjectRange};
use crate::git::{Merge, Repo, TreeEdits, closing};
use crate::integrations::forge::words;
use crate::model::delivery::{DeliveryFile, Note};
use crate::model::names::Sha;
use crate::model::plan::with_default_project;
use crate::model::records::{End, ProjectRun};
use crate::model::{MAX_DOCUMENT, layout};

const MAX_TITLE_CHARS: usize = 200;
const MAX_DESCRIPTION_CHARS: usize = 20_000;

/// What an agent wrote for the control repo. An empty plan or message withdraws an earlier one.
#[derive(Default)]
struct Notes {
    handoff: Option<Vec<u8>>,
    plan: Option<Vec<u8>>,
    message: Option<Vec<u8>>,
}

struct Placer<'a> {
    control: &'a Repo,
    mirror: Repo,
    context: &'a RunContext,
    run: &'a ProjectRun,
}

/// As [`place::place`], for `work` whose head is a commit of the project.
pub fn place(
    control: &Repo,
    context: &RunContext,
    run: &ProjectRun,
    work: RunWork,
    end: &mut End,
) -> Result<String> {
    let placer = Placer {
        control,
        mirror: Repo::open(&context.repo)?,
        context,
        run,
    };
    let mut head = None;
    let mut taken_notes = Vec::new();
    if let Some(code_head) = work.head {
        let mut notes = Notes {
            handoff: read_note(context, Note::Handoff, &mut taken_notes),
            plan: read_note(context, Note::Plan, &mut taken_notes),
            message: read_note(context, Note::Message, &mut taken_notes),
        };
        end.output.retain(|path| !taken_notes.contains(path));
        let code_head = placer.take_notes_out(code_head, &mut notes)?;
        end.project_head = Some(code_head);
        head = Some(placer.commit(code_head, notes)?);
    }
    let branch = place::place(control, context, RunWork { head, ..work }, end)?;
    placer.record_review(end)?;
    for path in taken_notes {
        // One that is left only repeats what the branch has.
        let _ = fs::remove_file(context.output.join(path));
    }
    Ok(branch)
}

/// A note that is too large stays among the run's output, where the reviewer is told of it.
fn read_note(context: &RunContext, note: Note, taken: &mut Vec<String>) -> Option<Vec<u8>> {
    let path = context.output.join(note.path());
    if fs::metadata(&path).ok()?.len() > MAX_DOCUMENT as u64 {
        return None;
    }
    let bytes = fs::read(path).ok()?;
    taken.push(note.path());
    Some(bytes)
}

impl Placer<'_> {
    /// The operator's rules may tell an agent to write its handoff or its plan into its clone. They
    /// are taken as notes, and the commit that is returned does not have them.
    fn take_notes_out(&self, head: Sha, notes: &mut Notes) -> Result<Sha> {
        let mirror = &self.mirror;
        let task = &self.context.task;
        let tree = mirror.tree_of(head)?;
        let projects_tree = mirror.tree_of(self.run.head)?;
        let mut removals = TreeEdits::new();
        for (path, note) in [
            (layout::handoff(task), &mut notes.handoff),
            (layout::plan(task), &mut notes.plan),
        ] {
            if let Some(entry) = mirror.entry(tree, &path)?
                && entry.is_regular()
                && mirror.entry(projects_tree, &path)?.is_none()
            {
                note.get_or_insert(mirror.blob(entry.id)?);
                removals.insert(path.to_string(), None);
            }
        }
        if removals.is_empty() {
            return Ok(head);
        }
        let tree = mirror.edit_tree(Some(tree), &removals)?;
        mirror.commit_as_daemon(tree, &[head], "Move the notes to the control repo\n")
    }

    /// Returns the run's start if there is nothing to add to that.
    fn commit(&self, code_head: Sha, notes: Notes) -> Result<Sha> {
        let task = &self.context.task;
        let start = self.context.run.start;
        let start_tree = self.control.tree_of(start)?;
        let mut edits = TreeEdits::new();
        if let Some(handoff) = notes.handoff {
            edits.insert(layout::handoff(task).to_string(), Some(handoff));
        }
        if let Some(plan) = notes.plan {
            let path = layout::plan(task);
            if !plan.trim_ascii().is_empty() {
                let plan = with_default_project(plan, &self.run.id.name);
                edits.insert(path.to_string(), Some(plan));
            } else if self.control.entry(start_tree, &path)?.is_some() {
                edits.insert(path.to_string(), None);
            }
        }
        self.edit_delivery_file(&mut edits, code_head, notes.message)?;

        let tree = self.control.edit_tree(Some(start_tree), &edits)?;
        if tree == start_tree {
            return Ok(start);
        }
        let number = self.context.run.number;
        let message = format!("Run {number} in {}\n", self.run.id.name);
        self.control.commit_as_daemon(tree, &[start], &message)
    }

    fn edit_delivery_file(
        &self,
        edits: &mut TreeEdits,
        work: Sha,
        message: Option<Vec<u8>>,
    ) -> Result<()> {
        let context = self.context;
        let run = self.run;
        let path = layout::delivery(&context.task);
        let earlier = self.file_at(context.run.start)?;
        let fork = self.fork_of(work, earlier.as_ref())?;
        let base = run.continues.unwrap_or(fork);
        let below = self.code_below(work, earlier.as_ref())?;
        let own_base = projects::stack::own_base(&self.mirror, base, below)?;
        if self.mirror.tree_of(work)? == self.mirror.tree_of(own_base)? {
            // The run has undone work that was never signed, so the branch no longer stands for any.
            if earlier.is_some_and(|earlier| earlier.signed.is_none()) {
                let signed = self
                    .file_at(context.run.trunk)?
                    .filter(|file| file.signed.is_some());
                edits.insert(path.to_string(), signed.map(|file| file.render().into()));
            }
            return Ok(());
        }

        let title = self.for_client(&text::short(&context.title, MAX_TITLE_CHARS));
        let mut file = DeliveryFile {
            project: run.id.name.clone(),
            generation: context.run.generation,
            base,
            fork,
            below,
            work,
            title: words::title_without_mentions(&title),
            description: String::new(),
            ticket: None,
            signed: None,
        };
        // The operator may have changed the words on the branch.
        if let Some(earlier) = earlier {
            if earlier.is_continued_by(run) {
                file.title = earlier.title;
                file.description = earlier.description;
            } else if run.continues.is_some() {
                file.title = earlier.title;
            }
        }
        if let Some(message) = message {
            let message = String::from_utf8_lossy(&message).replace("\r\n", "\n");
            let message = self.for_client(message.trim_start_matches('\u{feff}'));
            let message = text::clipped(&message, MAX_DESCRIPTION_CHARS);
            file.description = words::without_mentions(&message);
        }
        let known = [base, run.head];
        self.mirror
            .export_work(self.control, &context.task, work, &known)?;
        edits.insert(path.to_string(), Some(file.render().into()));
        Ok(())
    }

    /// The latest version of the code below the work that the work has.
    fn code_below(&self, work: Sha, earlier: Option<&DeliveryFile>) -> Result<Option<Sha>> {
        let Some(stack) = self.run.stack else {
            return Ok(None);
        };
        for below in [stack.below]
            .into_iter()
            .chain(earlier.and_then(|file| file.below))
        {
            if self.mirror.contains(work, below)? {
                return Ok(Some(below));
            }
        }
        Ok(None)
    }

    /// If the project has been rewritten, the earlier fork stays. The commits that were taken out
    /// would otherwise count as the work's own.
    fn fork_of(&self, work: Sha, earlier: Option<&DeliveryFile>) -> Result<Sha> {
        let mirror = &self.mirror;
        if let Some(&DeliveryFile { fork, .. }) = earlier
            && mirror.has_commit(fork)
            && mirror.contains(work, fork)?
            && !mirror.contains(self.run.head, fork)?
        {
            return Ok(fork);
        }
        let fork = mirror.merge_base(work, self.run.head)?;
        fork.context("the work shares no history with its project")
    }

    /// The text with no secret, nothing that closes an issue, and nothing that hides from a reader.
    fn for_client(&self, words: &str) -> String {
        let redacted = self.context.log.mask.apply(words);
        closing::disarm(&text::block(redacted.trim())).trim().into()
    }

    fn file_at(&self, commit: Sha) -> Result<Option<DeliveryFile>> {
        let context = self.context;
        let tree = self.control.tree_of(commit)?;
        let generation = context.run.generation;
        let file = projects::read_delivery_file(self.control, tree, &context.task, generation)?;
        Ok(file.and_then(Result::ok))
    }

    /// Adds the code's paths and findings to those of the branch.
    fn record_review(&self, end: &mut End) -> Result<()> {
        let context = self.context;
        end.project_head = None;
        let Some(tip) = end.head else {
            return Ok(());
        };
        end.paths
            .retain(|path| !layout::is_within(path, layout::DELIVERIES));
        let Some(file) = self.file_at(tip)?.filter(|file| file.signed.is_none()) else {
            return Ok(());
        };
        let policy = Policy {
            config: &context.config,
            mask: &context.log.mask,
            agent: &context.run.agent,
            task: &context.task,
        };
        let range = ProjectRange {
            head: self.run.upstream(),
            base: projects::stack::own_base(&self.mirror, file.base, file.below)?,
            work: file.work,
            onto: self.run.continues.unwrap_or(self.run.upstream()),
        };
        let review = BranchReview::in_project(&self.mirror, policy, range)?;
        end.has_left_conflicts |= matches!(review.merge, Merge::Conflicts(_));
        end.changed_lines += self.mirror.count_changed_lines(&review.changes)?;
        end.paths
            .extend(review.changes.into_iter().map(|change| change.path));
        end.paths.truncate(MAX_PATHS);
        end.findings.extend(review.findings);
        end.project_head = Some(file.work);
        Ok(())
    }
}
