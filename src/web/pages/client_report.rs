//! A client's monthly report. It is one file that loads nothing, so that it can be sent or printed.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::markdown;
use crate::app::client_report::{Change, ChangeState, ClientReport, Deployment};
use crate::app::report::{Tables, UsageGroup};
use crate::base::text;
use crate::model::records::PullRequest;

const STYLE: &str = include_str!("../assets/client-report.css");
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn render(report: &ClientReport) -> String {
    let month = report.month.days().first.strftime("%B %Y").to_string();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="referrer" content="no-referrer";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                title { "Work for " (report.client) ", " (month) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    p.muted { "Monthly report" }
                    h1 { "Work for " (report.client) ", " (month) }
                }
                main {
                    (summary(report))
                    (changes(report))
                    (deployments(report))
                    @if let Some(tables) = &report.costs { (costs(tables)) }
                }
                footer.muted {
                    "As of " (date_and_time(report, report.made_at)) "."
                    @if report.period().contains(report.made_at) { " The month is not over yet." }
                }
            }
        }
    };
    page.into_string()
}

fn summary(report: &ClientReport) -> Markup {
    let period = report.period();
    let changes = || report.changes.iter();
    let approved = changes().filter(|change| change.was_approved_during(period));
    let merged = changes().filter(|change| change.was_merged_during(period));
    html! {
        dl.summary {
            div { dt { "Changes approved" } dd { (approved.count()) } }
            div { dt { "Changes merged" } dd { (merged.count()) } }
            div { dt { "Deployments" } dd { (report.deployments.len()) } }
        }
    }
}

fn changes(report: &ClientReport) -> Markup {
    let by_project = report
        .changes
        .chunk_by(|one, next| one.project == next.project);
    html! {
        @if report.changes.is_empty() {
            section {
                h2 { "Changes" }
                p.muted { "No change was approved or merged this month." }
            }
        }
        @for changes in by_project {
            section {
                h2 { "Changes to " (changes[0].project) }
                @for one in changes { (change(report, one)) }
            }
        }
    }
}

fn change(report: &ClientReport, change: &Change) -> Markup {
    let first = &change.versions[0];
    let mut versions = Vec::new();
    let mut described = "";
    for (position, version) in change.versions.iter().enumerate() {
        let has_new_words = !version.description.is_empty() && version.description != described;
        described = &version.description;
        versions.push(html! {
            @if has_new_words { (markdown::render(&version.description)) }
            p.muted {
                @if position == 0 { "Approved" } @else { "Revision approved" }
                " on " (date(report, version.approved_at))
                " by " (text::line(&version.approved_by))
                " · commit " code { (version.commit.result.short()) }
            }
        });
    }
    html! {
        article {
            div.heading {
                h3 { (text::line(&first.title)) }
                (state(report, change.state))
            }
            @for version in versions { (version) }
            @if let Some(opened) = &change.pull_request { (pull_request(opened)) }
        }
    }
}

fn state(report: &ClientReport, state: ChangeState) -> Markup {
    html! {
        @match state {
            ChangeState::Approved => { span.state { "Approved" } }
            ChangeState::Open => { span.state.open { "Awaiting your review" } }
            ChangeState::Delivered => { span.state { "Delivered" } }
            ChangeState::Merged(at) => { span.state.merged { "Merged on " (date(report, at)) } }
            ChangeState::Closed(at) => { span.state { "Closed on " (date(report, at)) } }
        }
    }
}

/// The address is the forge's word, so only a web address becomes a link.
fn pull_request(pull_request: &PullRequest) -> Markup {
    let url = text::line(&pull_request.url);
    let is_web_address = url.starts_with("https://") || url.starts_with("http://");
    html! {
        p.muted {
            "Pull request " (pull_request.number)
            @if is_web_address { ": " a href=(url) { (url) } }
        }
    }
}

fn deployments(report: &ClientReport) -> Markup {
    html! {
        section {
            h2 { "Deployments" }
            @if report.deployments.is_empty() {
                p.muted { "Nothing was deployed this month." }
            } @else {
                table {
                    thead { tr { th { "When" } th { "Where" } th { "What" } th { "Approved by" } } }
                    tbody { @for one in &report.deployments { (deployment(report, one)) } }
                }
            }
        }
    }
}

fn deployment(report: &ClientReport, deployment: &Deployment) -> Markup {
    html! {
        tr {
            td { (date_and_time(report, deployment.at)) }
            td { (deployment.target) }
            td {
                @if let Some(title) = &deployment.title { (text::line(title)) br; }
                @if let Some((project, commit)) = &deployment.source {
                    span.muted { (project) " at " code { (commit.short()) } }
                } @else {
                    "An approved change to this environment"
                }
            }
            td { (text::line(&deployment.approved_by)) }
        }
    }
}

fn costs(tables: &Tables) -> Markup {
    html! {
        section {
            h2 { "Cost of AI models" }
            @if tables.total.requests == 0 {
                p.muted { "No model was used this month." }
            } @else {
                table {
                    thead { tr { th { "Project" } th.amount { "US dollars" } } }
                    tbody {
                        @for row in tables.rows(UsageGroup::Project) {
                            tr {
                                td { (UsageGroup::Project.describe(row.name)) }
                                td.amount { (row.usage.describe()) }
                            }
                        }
                        tr.total { td { "Total" } td.amount { (tables.total.describe()) } }
                    }
                }
                p.muted {
                    "This covers all of the month's work, including any that is not yet approved. "
                    "Each amount is rounded by itself."
                }
            }
        }
    }
}

fn date(report: &ClientReport, at: Timestamp) -> String {
    report.zone.at(at).strftime("%-d %B %Y").to_string()
}

fn date_and_time(report: &ClientReport, at: Timestamp) -> String {
    let local = report.zone.at(at);
    local.strftime("%-d %B %Y, %H:%M %Z").to_string()
}
