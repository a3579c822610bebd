//! How long work reports back to the loop.

use super::executions::ExecutionResult;
use super::notifications::DeliveryResult;
use super::probes::ProbeResult;
use super::projects::VisitResult;
use super::pull_requests::ForgeResult;
use super::remote_exchange::{ExchangeResult, PushResult};
use super::run::Returned;
use super::schedule::Item;
use super::tickets::TicketVisitResult;
use super::workspaces::Opened;
use super::{Daemon, sweep};
use crate::base::clock;
use crate::planner::decide::WorkspaceId;

/// The end of one piece of background work.
pub enum Event {
    Workspace(Box<Opened>),
    WorkspaceClosed(WorkspaceId),
    /// The pods that a cluster had when the daemon started.
    Leftovers(Vec<WorkspaceId>),
    Run(Box<Returned>),
    Project(Box<VisitResult>),
    Tickets(Box<TicketVisitResult>),
    Execution(ExecutionResult),
    Probe(Box<ProbeResult>),
    Exchange(ExchangeResult),
    /// A push that its exchange did not wait for.
    SlowPush(PushResult),
    Delivery(DeliveryResult),
    Forge(ForgeResult),
    Sweep(anyhow::Result<()>),
}

impl Daemon {
    /// Notes the event in memory. The next pass acts on it.
    pub(super) fn receive(&mut self, event: Event) {
        let now = clock::now();
        let integrations = &mut self.integrations;
        match event {
            Event::Workspace(opened) => self.workspaces.opened(*opened, now),
            Event::WorkspaceClosed(id) => self.workspaces.closed(&id),
            Event::Leftovers(ids) => self.workspaces.adopt(ids, now),
            Event::Project(result) => self.projects.finish_visit(*result, now),
            Event::Tickets(result) => self.tickets.finish_visit(*result, now),
            Event::Run(returned) => {
                let mut returned = *returned;
                let workspace = WorkspaceId::of_run(&returned.run);
                self.workspaces
                    .give_back(workspace, returned.session.take(), now);
                self.runs.finish(returned, &self.control, now);
            }
            Event::Execution(result) => self.executions.finish(result, now),
            Event::Probe(result) => self.probes.finish(*result),
            Event::Exchange(result) => {
                let background = &mut self.background;
                integrations.remote.finish_exchange(result, background, now);
            }
            Event::SlowPush(result) => integrations.remote.finish_slow_push(result, now),
            Event::Delivery(result) => integrations.notifications.finish_delivery(result, now),
            Event::Forge(result) => integrations.pull_requests.finish_pass(result, now),
            // A sweep that fails during the stop must neither delay the exit nor make it an error.
            Event::Sweep(_) if self.is_stopping => {}
            Event::Sweep(result) => {
                let next_sweep = result.map(|()| Some(now + sweep::INTERVAL));
                self.schedule.report(Item::Sweep, next_sweep, now);
            }
        }
    }
}
