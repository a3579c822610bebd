//! Runs of a CLI that signs in by itself, whose calls the broker cannot see.

use anyhow::Result;

use super::RunContext;
use crate::agents::{self, AgentSpec, Claims, Refused};
use crate::base::clock;
use crate::base::problem::one_line;
use crate::broker::{Cutoff, FURTHEST_RESET, Refusal, RunObservations};
use crate::protocol::login::NO_LANDLOCK;
use crate::runtime::Workspace;

/// Gives a project's workspace the agent's login, if the agent has one.
pub async fn borrow(context: &RunContext, workspace: &Workspace) -> Result<()> {
    match borrowed_credential(context) {
        Some(credential) => {
            workspace
                .borrow_login(&context.run.agent, &credential)
                .await
        }
        None => Ok(()),
    }
}

/// Takes the login out of a project's workspace. If that fails, the next run there tries again.
pub async fn give_back(context: &RunContext, workspace: &Workspace, is_lost: bool) {
    let Some(credential) = borrowed_credential(context) else {
        return;
    };
    let agent = &context.run.agent;
    if is_lost {
        // The CLI may still be running. If this fails, the container is gone, and the CLI with it.
        let _ = workspace.restart().await;
    }
    if let Err(error) = workspace.return_login(agent, &credential).await {
        let cause = one_line(&error);
        tracing::warn!("{agent}: {cause}");
        context.log.note(cause);
    }
}

fn borrowed_credential(context: &RunContext) -> Option<String> {
    context.run.project.as_ref()?;
    // The project may have stopped admitting the agent since a run that is being recovered began.
    let agent = context.whole_config.agent(&context.run.agent)?;
    Some(agents::login_spec(agent)?.credential())
}

/// Why the run cannot start, if it cannot. The agent is then held until a person has acted.
pub async fn obstacle(
    spec: &AgentSpec,
    context: &RunContext,
    workspace: &Workspace,
) -> Result<Option<Cutoff>> {
    let has_landlock = agents::landlock_test();
    // The usual case takes one exec.
    let is_ready = format!("{has_landlock} && test -s {}", spec.credential());
    if workspace.passes(&is_ready).await? {
        Ok(None)
    } else if workspace.passes(&has_landlock).await? {
        Ok(Some(signed_out(context)))
    } else {
        Ok(Some(Cutoff::Provider(Refusal::Key, NO_LANDLOCK.into())))
    }
}

/// Adds what the CLI said of its vendor's refusals. An agent that forges that holds only itself.
pub fn apply_claims(
    context: &RunContext,
    claims: &Claims,
    failure: Option<&str>,
    observations: &mut RunObservations,
) {
    let Some(failure) = failure else {
        // A run that has finished is kept, even if its last call spent the budget.
        observations.cutoff = None;
        return;
    };
    match claims.refusal {
        // The CLI cannot renew a login that is sealed during a run. It does so when it next starts.
        Some(Refused::SignedOut) if claims.has_called_a_tool => {
            observations.trouble = Some("its login's token expired during the run".into());
        }
        Some(refused) => observations.cutoff = Some(cutoff(refused, failure, context)),
        None => {}
    }
}

/// `failure` is how the CLI has worded it.
fn cutoff(refused: Refused, failure: &str, context: &RunContext) -> Cutoff {
    let agent = &context.run.agent;
    match refused {
        Refused::SignedOut => signed_out(context),
        Refused::NoCredit => Cutoff::Provider(
            Refusal::NoCredit,
            format!("{agent}'s account is out of credit or over its cap ({failure})"),
        ),
        Refused::Overload => Cutoff::Provider(
            Refusal::Overload(None),
            format!("{agent}'s vendor is overloaded ({failure})"),
        ),
        Refused::Account => Cutoff::Provider(
            Refusal::Account,
            format!(
                "{agent}'s account is refused ({failure}); add what it asks for to the agent's \
                 `env`, or use a key or another account, and run `agentlab resume {agent}`"
            ),
        ),
        Refused::Limit(reset) => {
            let furthest = clock::now() + FURTHEST_RESET;
            Cutoff::Provider(
                Refusal::Limit(reset.filter(|reset| *reset <= furthest)),
                format!("{agent}'s subscription has reached its limit"),
            )
        }
    }
}

fn signed_out(context: &RunContext) -> Cutoff {
    let agent = &context.run.agent;
    let reason = format!("{agent} is not signed in; run `agentlab login {agent}`");
    Cutoff::Provider(Refusal::Key, reason)
}
