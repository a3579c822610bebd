//! Alertmanager's webhook. A group that fires asks for one task, however often it is repeated.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::AppState;
use super::hooks::{self, Reply, reply};
use crate::app::submit::alerts::Firing;
use crate::app::submit::requests::{self, Relayed};
use crate::base::{clock, text};
use crate::model::names::slug;
use crate::store::Database;
use crate::store::mask::Mask;

/// Alertmanager repeats a notification word for word, but never as soon as this.
const REPLAY: Duration = Duration::from_secs(30);
const MAX_SPELL: SignedDuration = SignedDuration::from_hours(24);
const MAX_ALERTS: usize = 20;
const MAX_LABELS: usize = 20;
/// In bytes of JSON.
const ROOM: usize = 32 << 10;

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    group_key: String,
    status: Status,
    alerts: Vec<Alert>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    status: Status,
    labels: Labels,
    annotations: Option<Labels>,
    starts_at: Timestamp,
    ends_at: Option<Timestamp>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Firing,
    Resolved,
}

pub async fn receive(
    State(site): State<Arc<AppState>>,
    Path(template): Path<String>,
    request: Request,
) -> Result<Reply, Reply> {
    let (approved, template) = (hooks::approved(&site)?, slug(&template));
    let config = approved
        .config
        .alerts
        .as_ref()
        .and_then(|alerts| Some((alerts.per_hour, site.secrets.get(&alerts.secret)?)));
    let (per_hour, secret) = config.ok_or_else(|| {
        reply(
            StatusCode::NOT_FOUND,
            "the config has no `alerts`, or its secret is not set",
        )
    })?;
    let offered = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    // Digests are compared, so the time that it takes tells nothing of the secret.
    if offered.map(|token| text::digest([token.trim()]))
        != Some(text::digest([secret.expose().trim()]))
    {
        return Err(reply(
            StatusCode::UNAUTHORIZED,
            "it needs `alerts.secret` as its bearer token",
        ));
    }
    match hooks::published(&site)?.templates.get(&template) {
        None => {
            return Err(reply(
                StatusCode::NOT_FOUND,
                &format!("the approved commit has no .agentlab/alerts/{template}.md"),
            ));
        }
        Some(Some(fault)) => return Err(reply(StatusCode::UNPROCESSABLE_ENTITY, fault)),
        Some(None) => {}
    }
    let body = hooks::body(request).await?;
    let notification: Notification = serde_json::from_slice(&body).map_err(|error| {
        reply(
            StatusCode::BAD_REQUEST,
            &text::short(&format!("this is not Alertmanager's JSON: {error}"), 200),
        )
    })?;
    let taken = site.home.create_database().and_then(|database| {
        let taken = database.atomically(|| {
            notification.take(
                &database,
                template,
                per_hour,
                &site.secrets.mask(&approved.config),
            )
        })?;
        site.home.ring().map(|()| taken)
    });
    let taken =
        taken.map_err(|error| reply(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()))?;
    if taken.0.is_success() {
        site.deliveries.refuse_replay(&body, REPLAY)?;
    }
    Ok(taken)
}

impl Notification {
    fn take(
        &self,
        database: &Database,
        template: String,
        per_hour: u32,
        mask: &Mask,
    ) -> anyhow::Result<Reply> {
        let (group, now) = (
            text::digest([&template, &self.group_key])[..16].to_owned(),
            clock::now(),
        );
        let relayed = |request| Relayed {
            request,
            by: "Alertmanager".into(),
            reply_to: None,
            seen: None,
        };
        // A spell of firing is known by when its oldest alert began.
        let last = database
            .received(&format!("firing {group} *"), Timestamp::MIN)?
            .pop();
        let began = last
            .as_ref()
            .and_then(|key| key.rsplit(' ').next()?.parse::<Timestamp>().ok());
        let end = format!("resolved {}", last.unwrap_or_default());
        let has_ended = database.is_relayed(&end)?.is_some();
        let alerts: Vec<&Alert> = self
            .alerts
            .iter()
            .filter(|alert| alert.status == self.status)
            .collect();
        let Some(since) = alerts.iter().map(|alert| alert.starts_at).min() else {
            return Ok(reply(
                StatusCode::BAD_REQUEST,
                "it has no alert of its own status",
            ));
        };
        if self.status == Status::Resolved {
            let at = alerts
                .iter()
                .filter_map(|alert| alert.ends_at)
                .max()
                .unwrap_or(now);
            return Ok(match began {
                None => reply(StatusCode::OK, "no task is about this group"),
                Some(began) if at < began => {
                    reply(StatusCode::CONFLICT, "the group has fired again since")
                }
                Some(_) => {
                    database.receive(
                        &end,
                        &relayed(requests::Request::Resolved { group, at }),
                        now,
                    )?;
                    reply(StatusCode::ACCEPTED, "noted")
                }
            });
        }
        // Its oldest alert may resolve while the rest fire on. But with `send_resolved: false` no end is ever told.
        let is_recent = !database
            .received(&format!("firing {group} *"), now - MAX_SPELL)?
            .is_empty();
        match began {
            Some(began) if since <= began && has_ended => {
                return Ok(reply(
                    StatusCode::CONFLICT,
                    "these alerts have resolved since",
                ));
            }
            Some(began) if since <= began || !has_ended && is_recent => {
                return Ok(reply(StatusCode::OK, "this group has its task"));
            }
            _ => {}
        }
        let mut opened = 0;
        for key in database.received("firing *", now - SignedDuration::from_hours(1))? {
            opened += u32::from(!matches!(database.outcome(&key)?, Some(Err(_))));
        }
        if opened >= per_hour {
            return Ok(reply(
                StatusCode::TOO_MANY_REQUESTS,
                "`alerts.per_hour` is reached",
            ));
        }
        let name = mask.apply(alerts[0].labels.get("alertname").map_or("", String::as_str));
        let firing = Firing {
            template,
            group: group.clone(),
            name: text::short(&name, 100),
            alerts: excerpt(&alerts, mask),
        };
        database.receive(
            &format!("firing {group} {since}"),
            &relayed(requests::Request::Alert(firing)),
            now,
        )?;
        Ok(reply(StatusCode::ACCEPTED, "a task is on its way"))
    }
}

/// The first few, and how many there are.
fn excerpt(alerts: &[&Alert], mask: &Mask) -> Value {
    let few = |labels: &Labels| -> Labels {
        let clip = |words: &str, limit| text::clipped(&mask.apply(words), limit);
        labels
            .iter()
            .take(MAX_LABELS)
            .map(|(name, value)| (clip(name, 60), clip(value, 500)))
            .collect()
    };
    let mut size = 0;
    let first = alerts.iter().take(MAX_ALERTS).map(|alert| json!({"since": alert.starts_at, "labels": few(&alert.labels), "annotations": alert.annotations.as_ref().map(few)}));
    let first: Vec<Value> = first
        .take_while(|alert| (size < ROOM, size += alert.to_string().len()).0)
        .collect();
    json!({"firing": alerts.len(), "first": first})
}
