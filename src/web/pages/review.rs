//! All that a signature would cover and start, and the button that asks a passkey for it.

use std::sync::Arc;

use maud::{Markup, html};
use serde_json::json;

use super::{Page, diff, markdown, parts, task};
use crate::app::approve::{self, ApprovalPreview};
use crate::app::review::{Evidence, SecondOpinion};
use crate::base::text;
use crate::gate::{Approved, RunsEntry};
use crate::git::Change;
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::records::Finding;
use crate::model::task_status::{State, TaskStatus};
use crate::web::approvals::{self, Terms};
use crate::web::call::RequestContext;
use crate::web::route::Outcome;

/// What a review was made from.
#[derive(PartialEq)]
struct Seen {
    trunk: Sha,
    head: Option<Sha>,
}

pub fn one(call: &RequestContext, terms: Terms) -> Outcome<Page> {
    let card = terms
        .task
        .as_deref()
        .map(|id| call.exact_card(id))
        .transpose()?;
    let trunk = &call.board.trunk;
    let now = Seen::of(call, card);
    if let Some(seen) = Seen::named_by(&terms).filter(|seen| *seen != now) {
        return what_moved(call, &terms, &seen, &now);
    }
    let terms = Terms {
        trunk: Some(now.trunk),
        head: now.head,
        ..terms
    };
    let is_open = card.is_none_or(|card| {
        card.facts.work.is_some() || card.state == State::Merged && trunk.reason().is_some()
    });
    let body = match (is_open.then(|| terms.offer(call)), card) {
        (Some(Ok(offer)), _) if offer.is_empty() => html! {
            div.empty { h2 { "Nothing to approve" } p { (text::line(&trunk.name)) " is as it was approved in " code { (trunk.approved.commit.short()) } "." } }
        },
        (Some(Ok(offer)), _) => offered(call, &terms, &offer)?,
        (Some(Err(refused)), None) => return Err(refused),
        (refusal, card) => {
            let refusal = refusal.and_then(Result::err).map(|refused| refused.words());
            let work = card
                .map(|card| call.control.branch_review(&call.board, card))
                .transpose()?;
            html! {
                @if let Some(refusal) = refusal { div.notice.bad { p { "This cannot be approved: " (parts::words(&refusal.error)) } @if call.may_act() { a.button href="#revise" { "Send it back" } } } }
                @if let Some(work) = work {
                    (findings(&work.findings))
                    (changes(call, &work.changes)?.0)
                    section.card { h2 { "Its plans" } @for entry in &work.runs { (parts::entry(entry, call.config())) } @if work.runs.is_empty() { p { "None." } } }
                }
            }
        }
    };
    let title = card.map_or_else(
        || format!("Approve {}", trunk.name),
        |card| card.facts.title().into(),
    );
    let content = html! {
        // With this as its address, Back and a reload cannot put another diff where this one was read.
        div.heading data-address=(parts::link("/review", &terms)) { h1 { (text::line(&title)) } }
        div.live.sticky #moved data-from=(parts::link("/review/moved", &terms)) {}
        @if let Some(card) = card { (evidence(call, card)) }
        (body)
        @if let Some(card) = card.filter(|_| call.may_act()) { (task::revise_form(card)) }
    };
    Ok(Page::new(
        Some(call),
        if card.is_some() {
            "Board"
        } else {
            "Production"
        },
        &title,
        content,
    ))
}

/// The review itself never changes under its reader.
pub fn moved(call: &RequestContext, terms: Terms) -> Outcome<Page> {
    let now = Seen::of(
        call,
        terms
            .task
            .as_deref()
            .and_then(|id| call.board.find_exactly(id).ok()),
    );
    let content = html! {
        div.live.sticky #moved data-from=(parts::link("/review/moved", &terms)) {
            @if let Some(seen) = Seen::named_by(&terms).filter(|seen| *seen != now) {
                @if let Some(approval) = seen.approval(call)? {
                    (approved(&approval))
                } @else {
                    div.notice.bad role="alert" {
                        p {
                            @if now.head == seen.head { (text::line(&call.board.trunk.name)) } @else { "The branch" }
                            " has moved since this page was loaded, so it cannot be signed. "
                            a href=(parts::link("/review", &terms)) { "See what is new" }
                        }
                        a.button href=(afresh(call, &terms, &seen)?) { "Load it again" }
                    }
                }
            }
        }
    };
    Ok(Page::new(Some(call), "Board", "Review", content))
}

/// What an old review's address shows in place of a diff and a button.
fn what_moved(call: &RequestContext, terms: &Terms, seen: &Seen, now: &Seen) -> Outcome<Page> {
    let content = match seen.approval(call)? {
        Some(approval) => html! { div.heading { h1 { "It is approved" } } (approved(&approval)) },
        None => html! {
            div.heading { h1 { "It has moved" } }
            div.notice.bad role="alert" {
                p { "This is what is new since you read the review. Nothing can be signed until you have read it again." }
                a.button href=(afresh(call, terms, seen)?) { "Read it again" }
            }
            (news(call, "the branch", seen.head, now.head)?)
            (news(call, &call.board.trunk.name, Some(seen.trunk), Some(now.trunk))?)
        },
    };
    Ok(Page::new(Some(call), "Board", "Review", content))
}

fn news(
    call: &RequestContext,
    branch: &str,
    seen: Option<Sha>,
    now: Option<Sha>,
) -> Outcome<Markup> {
    if seen == now {
        return Ok(html! {});
    }
    let repo = &call.control.repo;
    Ok(html! {
        h2 { "New on " (text::line(branch)) }
        @match (seen, now) {
            (Some(seen), Some(now)) if repo.has_commit(seen) => (changes(call, &repo.changes(repo.tree_of(seen)?, repo.tree_of(now)?)?)?.0),
            (_, Some(_)) => p { "Read all of it: it cannot be compared with what you saw." },
            (_, None) => p { "It has landed, or is gone." },
        }
    })
}

fn approved(approval: &Approved) -> Markup {
    html! {
        div.notice role="status" {
            p { (text::line(&approvals::already_approved(approval))) "." }
            a.button href="/production" { "See what it runs" }
        }
    }
}

/// The address of the same review as things are now.
fn afresh(call: &RequestContext, terms: &Terms, seen: &Seen) -> Outcome<String> {
    let repo = &call.control.repo;
    let fresh = Terms {
        trunk: None,
        head: None,
        ..terms.clone()
    };
    // An approval made since may have run what was chosen, and a new diff may not have what was skipped.
    let is_same_approval = repo.has_commit(seen.trunk)
        && repo.contains(seen.trunk, call.board.trunk.approved.commit)?;
    let has_choices = !terms.skip.is_empty() || !terms.rerun.is_empty();
    let keeps_choices = has_choices && is_same_approval && fresh.offer(call).is_ok();
    Ok(parts::link(
        "/review",
        &if keeps_choices {
            fresh
        } else {
            without_choices(&fresh)
        },
    ))
}

fn without_choices(terms: &Terms) -> Terms {
    Terms {
        skip: Vec::new(),
        rerun: Vec::new(),
        ..terms.clone()
    }
}

impl Seen {
    fn of(call: &RequestContext, card: Option<&TaskStatus>) -> Self {
        let head = card.and_then(|card| Some(card.facts.work.as_ref()?.1));
        Self {
            trunk: call.board.trunk.head,
            head,
        }
    }

    fn named_by(terms: &Terms) -> Option<Self> {
        Some(Self {
            trunk: terms.trunk?,
            head: terms.head,
        })
    }

    /// The approval that was made from exactly these commits.
    fn approval(&self, call: &RequestContext) -> Outcome<Option<Arc<Approved>>> {
        let parents: Vec<Sha> = [self.trunk].into_iter().chain(self.head).collect();
        let trunk = &call.board.trunk;
        Ok(approve::find_recent_approval(
            &call.control,
            trunk,
            |commit| commit.parents == parents,
        )?)
    }
}

fn offered(call: &RequestContext, terms: &Terms, offer: &ApprovalPreview<'_>) -> Outcome<Markup> {
    let ApprovalPreview {
        draft: proposal,
        warnings,
        unsettled: open,
        ..
    } = offer;
    let (files, is_shown) = changes(call, &offer.changes())?;
    let adjust = |label: &str, entry: &RunsEntry, (skip, rerun): (bool, bool)| {
        let mut terms = terms.clone();
        for (lines, is_wanted) in [(&mut terms.skip, skip), (&mut terms.rerun, rerun)] {
            lines.retain(|line| *line != entry.line);
            lines.extend(is_wanted.then(|| entry.line.clone()));
        }
        html! { @if call.may_act() { a.button href={ (parts::link("/review", &terms)) "#runs" } { (label) } } }
    };
    Ok(html! {
        @for warning in warnings { div.notice { p { (parts::words(warning)) } } }
        (findings(&offer.findings))
        p.actions {
            a.button href="#runs" { "Jump to what it runs" }
            span.muted { (text::line(&text::some_of(proposal.runs.iter().map(|entry| &*entry.line)))) }
        }
        (files)
        @if !proposal.task_files.is_empty() {
            details {
                summary { (text::count(proposal.task_files.len(), "task file")) " changed since the last approval. What agents wrote in them is in the diff." }
                ul.plain { @for change in &proposal.task_files { li { (text::line(&change.path)) } } }
            }
        }
        @if !open.is_empty() {
            section.card {
                h2 { "Still open from earlier approvals" }
                @for execution in open {
                    ul.rows { (parts::execution(execution, call.now)) }
                    @if execution.progress.state == Stage::Pending { (parts::entry(&execution.entry, &execution.approval.config)) }
                    @if offer.repeats(execution) { p.actions { "Both versions will run." (adjust("Run only the new one", &execution.entry, (true, true))) } }
                    @if parts::is_blocking(execution) && !offer.runs(&execution.entry.line) {
                        p.actions { (adjust("Run it again", &execution.entry, (false, true))) (adjust("Skip it", &execution.entry, (true, false))) }
                    }
                }
            }
        }
        section.card.attention #runs {
            h2 { (offer.heading()) }
            @if let Some(release) = offer.release_notice() { p { (parts::words(&release)) } }
            @for entry in &proposal.runs {
                (parts::entry(entry, &proposal.config))
                p.actions { (adjust("Do not run this", entry, (true, false))) }
            }
            @for line in &proposal.skips { p { (parts::pill("skipped")) " " code { (text::line(line)) } } }
            @if !terms.skip.is_empty() || !terms.rerun.is_empty() {
                p { a href=(parts::link("/review", &without_choices(terms))) { "Undo my choices" } }
            }
            details { summary { "The commit that you sign" } (parts::code(&commit(offer))) }
            (signing(call, terms, offer, is_shown))
        }
    })
}

fn signing(
    call: &RequestContext,
    terms: &Terms,
    offer: &ApprovalPreview<'_>,
    is_shown: bool,
) -> Markup {
    let signers = &call.board.trunk.approved.signers;
    let has_passkey = call
        .passkey_origin()
        .is_ok_and(|origin| signers.passkeys(origin.host()).next().is_some());
    let mut command = vec![
        "agentlab".into(),
        "approve".into(),
        offer
            .task
            .map_or("--trunk".into(), |card| card.facts.id.to_string()),
    ];
    command.extend(
        [("--skip", &terms.skip), ("--rerun", &terms.rerun)]
            .into_iter()
            .flat_map(|(flag, lines)| {
                lines
                    .iter()
                    .flat_map(move |line| [flag.into(), line.clone()])
            }),
    );
    command.extend((!offer.findings.is_empty()).then(|| "--override".into()));
    let command = shlex::try_join(command.iter().map(String::as_str)).unwrap_or_default();
    let next = if offer.draft.runs.is_empty() {
        "/"
    } else {
        "/production"
    };
    html! {
        @if has_passkey && is_shown && call.may_act() {
            form.fields method="post" data-flow="approve" data-post="/api/v1/approvals" data-then=(next)
                data-fields=(json!({"task": terms.task, "skip": terms.skip, "rerun": terms.rerun, "offer": offer.id()})) {
                @if !offer.findings.is_empty() {
                    label.tick { input type="checkbox" name="override" required; "I accept it with its " (text::count(offer.findings.len(), "policy finding")) }
                }
                p.actions { button.primary { "Approve with a passkey" } }
                (parts::verdict())
            }
        } @else if call.may_act() && is_shown {
            p { "No passkey can approve from this address yet. " a href="/account" { "Enrol one" } "." }
        }
        p.muted { "To sign with your SSH key: " code { (text::line(&command)) } }
    }
}

fn commit(offer: &ApprovalPreview<'_>) -> String {
    let parents: String = offer
        .parents
        .iter()
        .map(|parent| format!("parent {parent}\n"))
        .collect();
    format!("tree {}\n{parents}\n{}", offer.draft.tree, offer.message)
}

/// With whether all of it is there.
fn changes(call: &RequestContext, changes: &[Change]) -> Outcome<(Markup, bool)> {
    let too_large = html! { div.notice.bad { p { "This diff is over 100,000 lines or 16 MiB, so it can be read and signed only in a terminal." } } };
    Ok(
        diff::files(&call.control.repo, changes)?.map_or((too_large, false), |files| {
            (html! { section { (files) } }, true)
        }),
    )
}

fn findings(findings: &[Finding]) -> Markup {
    html! { @if !findings.is_empty() { section.card.bad { h2 { "Policy findings" } (parts::findings(findings)) } } }
}

fn evidence(call: &RequestContext, card: &TaskStatus) -> Markup {
    let Some(evidence) = Evidence::of(&call.control, call.config(), card) else {
        return html! {};
    };
    let facts = [Some(evidence.authorship()), Some(evidence.cost.clone())];
    let run = evidence.run;
    html! {
        p.lead {
            (parts::pill(card.state.word())) " " span.muted { (parts::facts(facts)) " · " }
            a href={ "/tasks/" (card.facts.id) } { "Log and timeline" }
        }
        div.cards {
            @if let Some(summary) = evidence.summary {
                section.card { h2 { (run.agent) " says" } (markdown::render(summary)) }
            }
            @for left in &evidence.left_behind {
                section.card { h2 { (left.title()) } (parts::left_behind(left)) }
            }
            @if !evidence.checks.is_empty() {
                section.card {
                    h2 { "Checks" (evidence.outdated_note()) }
                    (parts::checks(evidence.checks))
                }
            }
            @if let SecondOpinion::Begun(opinion) = &evidence.second_opinion {
                section.card {
                    h2 {
                        "A second opinion" (evidence.outdated_note()) ": " (opinion.agent) " "
                        (text::line(&opinion.outcome.to_string()))
                    }
                    (markdown::render(opinion.summary.unwrap_or_default()))
                }
            }
            @if !evidence.reach.is_empty() || !run.grants.is_empty() {
                section.card {
                    h2 { "Beyond the workspace" }
                    @for grant in &run.grants { p.muted { "Granted " (text::line(grant)) } }
                    (parts::reach(&evidence.reach))
                }
            }
        }
    }
}
