//! Traffic at the gate, and what its clients were told.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::{Context, ensure};
use macp_policy::gate::{Command, Format, Publication};
use macp_runtime::{
    engine::DecisionQuery,
    log::StreamId,
    store::{Announced, Cursor},
};
use macp_types::{
    gate::{DecisionRequest, GateCode, Remark, Status, View},
    wire::{Envelope, SessionState},
};

use super::{
    node::Node,
    sessions::Talk,
    world::{Tick, World},
};
use crate::{
    InProcess,
    refunds::{self, identity},
    sample::{LEAD, VOTERS},
};

const GATE_POLICIES: &str = "registry/gate";
/// Of all records in that stream, only the refund policy's hold this.
const REFUND_TOOL: &str = "payments.refund";

#[derive(Default)]
pub(super) struct Ledger {
    cases: RefCell<Vec<Rc<Case>>>,
    version: Cell<u32>,
    /// How many refund policies had been published before each record.
    eras: RefCell<BTreeMap<(StreamId, u64), u32>>,
}

/// A decision that some client has heard of.
struct Case {
    first_view: View,
    amount: u32,
    /// Who was told that an approval counts.
    approvers: RefCell<BTreeSet<&'static str>>,
    /// Each attempt that is not known to have been refused: who made it, and the status that it leads to.
    hopes: RefCell<Vec<(&'static str, Status)>>,
    /// What a rejection, a cancellation or a redemption made of it for good.
    fate: Cell<Option<Status>>,
    /// The attempt that was told to go ahead.
    winner: Cell<Option<u32>>,
    was_granted: Cell<bool>,
}

/// One from each band of the policy, and most that need approval.
pub(super) fn amount(world: &World) -> u32 {
    world.chaos.pick(&[50, 1000, 1000, 1000, 20_000, 20_000, 20_001]).unwrap_or(1)
}

pub(super) async fn publish(world: &World) -> anyhow::Result<()> {
    let Some(node) = world.node() else { return Ok(()) };
    world.ledger.version.update(|version| version + 1);
    let publication =
        Publication::check(&refunds::policy_version(world.ledger.version.get()), Format::Yaml)?;
    if node.engine().publish_checked(&*identity("admin")?, publication).await.is_ok() {
        world.chaos.count("policies published");
    }
    Ok(())
}

/// Asks twice under one key, which must not make two decisions.
pub(super) async fn ask(world: &World) -> anyhow::Result<()> {
    let amount = amount(world);
    let (request, mut first) =
        (DecisionRequest::new(world.tick().to_string(), refunds::refund(amount)), None);
    for _ in 0..2 {
        let Some(node) = world.node() else { continue };
        let view = match node.engine().decide(&identity(LEAD)?, request.clone()).await {
            Err(error) if error.code == GateCode::Unavailable => continue,
            answer => answer?.0,
        };
        ensure!(
            *first.get_or_insert_with(|| view.record.clone()) == view.record,
            "a retry got another decision: {view:?}"
        );
        world.ledger.learn(view, amount);
    }
    Ok(())
}

pub(super) async fn look_up(
    world: &World,
    node: &Node,
    id: &str,
    amount: u32,
) -> anyhow::Result<()> {
    if let Ok(view) = node.engine().decision(&*identity(LEAD)?, id).await {
        world.ledger.learn(view, amount);
    }
    Ok(())
}

pub(super) async fn act(world: &World) -> anyhow::Result<()> {
    let Some(case) = world.chaos.recent(&world.ledger.cases.borrow()) else { return Ok(()) };
    let (view, attempt) = (&case.first_view, world.chaos.below(3));
    let (people, command): (&[&'static str], _) = match world.chaos.below(40) {
        0..20 => (
            &["owner", "lead", "lead", "peer", "finance", "both", "foreigner"],
            refunds::approve(view),
        ),
        20..22 => (&["lead", "finance"], refunds::reject(view)),
        22 => (&[LEAD], Command::Cancel(Remark::default())),
        23..28 => {
            (&["controller", "controller", "owner"], refunds::overrule(world.now().plus(5000)))
        }
        28 => (&["executor"], refunds::redeem(refunds::refund(case.amount + 1), "bent")),
        _ => (
            &[LEAD, "executor", "foreigner"],
            refunds::redeem(refunds::refund(case.amount), &attempt.to_string()),
        ),
    };
    command_as(world, &case, world.chaos.pick(people).unwrap_or(LEAD), command, attempt).await
}

/// Fills the seats of the decision that was heard of last.
pub(super) async fn approve_latest(world: &World) -> anyhow::Result<()> {
    let Some(case) = world.ledger.cases.borrow().last().cloned() else { return Ok(()) };
    for who in [world.chaos.pick(&["lead", "peer"]).unwrap_or(LEAD), "finance"] {
        command_as(world, &case, who, refunds::approve(&case.first_view), 0).await?;
    }
    Ok(())
}

/// `attempt` tells redemptions apart.
async fn command_as(
    world: &World,
    case: &Case,
    who: &'static str,
    command: Command,
    attempt: u32,
) -> anyhow::Result<()> {
    let (Some(node), began) = (world.node(), world.tick()) else { return Ok(()) };
    let aim = match command {
        Command::Approve(_) => Status::Approved,
        Command::Reject(_) => Status::Rejected,
        Command::Cancel(_) => Status::Cancelled,
        Command::Redeem(_) => Status::Redeemed,
        _ => Status::Allowed,
    };
    case.hopes.borrow_mut().push((who, aim));

    let after = match node.engine().act(&identity(who)?, case.id(), command.clone()).await {
        _ if !node.is_alive() => return Ok(()),
        Ok(after) => after,
        Err(error) => {
            let mut hopes = case.hopes.borrow_mut();
            let refused = hopes
                .iter()
                .position(|hope| *hope == (who, aim) && error.code != GateCode::Unavailable);
            refused.map(|index| hopes.remove(index));
            return Ok(());
        }
    };
    match command {
        Command::Approve(_) => drop(case.approvers.borrow_mut().insert(who)),
        Command::Reject(_) => case.seal(Status::Rejected)?,
        Command::Cancel(_) => case.seal(Status::Cancelled)?,
        Command::Redeem(request) => {
            ensure!(
                request.action == refunds::refund(case.amount) && who != "foreigner",
                "{who} redeemed {request:?}"
            );
            case.redeemed(world, attempt, began, &after)?;
        }
        _ => {
            world.chaos.count("overrides");
            world.ledger.learn(after, case.amount);
        }
    }
    Ok(())
}

impl Ledger {
    pub(super) fn recent_id(&self, world: &World) -> Option<String> {
        Some(world.chaos.recent(&self.cases.borrow())?.id().to_owned())
    }

    fn learn(&self, view: View, amount: u32) {
        let mut cases = self.cases.borrow_mut();
        let known = cases.iter().rposition(|case| case.id() == view.record.decision_id);
        // One that comes up again is of interest again.
        let known = known.map(|index| cases.remove(index));
        let case = known.unwrap_or_else(|| {
            Rc::new(Case {
                first_view: view,
                amount,
                approvers: RefCell::default(),
                hopes: RefCell::default(),
                fate: Cell::default(),
                winner: Cell::default(),
                was_granted: Cell::default(),
            })
        });
        cases.push(case);
    }
}

impl Case {
    fn id(&self) -> &str {
        &self.first_view.record.decision_id
    }

    fn seal(&self, fate: Status) -> anyhow::Result<()> {
        let before = self.fate.replace(Some(fate)).unwrap_or(fate);
        ensure!(before == fate, "{} was both {before} and {fate}", self.id());
        Ok(())
    }

    fn redeemed(
        &self,
        world: &World,
        attempt: u32,
        began: Tick,
        after: &View,
    ) -> anyhow::Result<()> {
        let id = self.id();
        ensure!(
            self.winner.replace(Some(attempt)).is_none_or(|winner| winner == attempt),
            "{id} was redeemed by two attempts"
        );
        if after.replayed == Some(false) {
            world.chaos.count("redemptions");
            ensure!(!self.was_granted.replace(true), "{id} was granted twice");
            let in_time = after
                .record
                .expires_utc
                .is_some_and(|expiry| world.earliest_since(began) < expiry.0);
            ensure!(in_time, "{id} was redeemed after it had expired");
        }
        self.seal(Status::Redeemed)
    }

    async fn check(&self, world: &World, witness: &InProcess) -> anyhow::Result<()> {
        let view = witness
            .engine
            .decision(&*identity("observer")?, self.id())
            .await
            .context("it was answered, and is lost")?;
        let recorded = approvers(&view);
        ensure!(view.record == self.first_view.record, "its record has changed");
        ensure!(
            self.fate.get().is_none_or(|fate| fate == view.status),
            "it was {:?}, and is {}",
            self.fate.get(),
            view.status
        );
        ensure!(
            self.approvers.borrow().is_subset(&recorded),
            "an approval was acknowledged, and is lost"
        );
        let approvals = view.approvals.iter().map(|approval| (Some(approval), Status::Approved));
        // A Commitment redeems a session's decision, and the session's end cancels it.
        let redemption = view.redemption.as_ref().filter(|_| view.session.is_none());
        let ends = [
            (view.rejection.as_ref(), Status::Rejected),
            (view.cancellation.as_ref(), Status::Cancelled),
            (redemption, Status::Redeemed),
        ];
        let deeds = approvals
            .chain(ends)
            .filter_map(|(deed, aim)| Some((deed?.by.as_ref()?.sender.as_str(), aim)));
        for deed in
            deeds.chain(view.overridden_by.as_ref().map(|_| ("controller", Status::Allowed)))
        {
            ensure!(self.hopes.borrow().contains(&deed), "{deed:?} was refused, and counts");
        }
        check_permitted(world, witness, &view, self.amount, &[]).await
    }
}

fn approvers(view: &View) -> BTreeSet<&str> {
    view.approvals.iter().filter_map(|deed| Some(deed.by.as_ref()?.sender.as_str())).collect()
}

/// If it was redeemed, that was with leave of people who are not `barred`, under the policy that decided it.
async fn check_permitted(
    world: &World,
    witness: &InProcess,
    view: &View,
    amount: u32,
    barred: &[&str],
) -> anyhow::Result<()> {
    let id = &view.record.decision_id;
    let bundle = witness.engine.evidence(&*identity("observer")?, id).await?;
    macp_policy::gate::verify(&bundle).context("its evidence does not verify")?;
    if view.status != Status::Redeemed {
        return Ok(());
    }
    let mut approvers = approvers(view);
    approvers.retain(|approver| !barred.contains(approver));
    let is_permitted = match &view.overrides {
        Some(overriding) => overriding.by.sender.as_str() == "controller",
        None => refunds::suffice(&approvers, amount),
    };
    ensure!(is_permitted, "{id} was redeemed unapproved");

    let events = bundle.decisions.last().into_iter().flat_map(|chain| &chain.events);
    let redemption = (1..).zip(events).find(|(_, entry)| {
        entry
            .get("event")
            .and_then(|event| event.get("type"))
            .is_some_and(|kind| kind == "redeemed")
    });
    let era = |position| {
        let eras = world.ledger.eras.borrow();
        eras.get(&(StreamId::decision(id), position))
            .copied()
            .context("a record is not in the feed")
    };
    ensure!(
        era(1)? == era(redemption.context("no redemption")?.0)?,
        "{id} was redeemed after its policy was replaced"
    );
    Ok(())
}

/// A session resolves if, and only if, one of its decisions is redeemed. Its end leaves none open.
pub(super) async fn check_session(
    world: &World,
    witness: &InProcess,
    talk: &Talk,
    history: &[Envelope],
    state: SessionState,
) -> anyhow::Result<()> {
    let query = DecisionQuery::of_session(&talk.session.id);
    let views = witness.engine.decisions(&*identity("observer")?, &query).await?.decisions;
    let redeemed = views.iter().filter(|view| view.status == Status::Redeemed).count();
    ensure!(
        redeemed == usize::from(state == SessionState::Resolved),
        "it is {state:?}, with {redeemed} decisions redeemed"
    );
    ensure!(
        !state.is_final() || !views.iter().any(|view| view.status.is_open()),
        "it is {state:?}, with a decision open"
    );

    // `peer` is the person behind this agent.
    let barred = history.iter().any(|envelope| envelope.sender == VOTERS[0]).then_some("peer");
    for view in &views {
        check_permitted(world, witness, view, talk.amount, barred.as_slice()).await?;
        if view.status == Status::Redeemed && !view.approvals.is_empty() {
            world.chaos.count("Commitments approved");
        }
    }
    Ok(())
}

/// The feed has the records of all decisions and policies in the order of their commits.
pub(super) async fn note_eras(world: &World) -> anyhow::Result<()> {
    let (mut cursor, mut era) = (Cursor::default(), 0);
    while cursor < world.store.feed_end().await? {
        let page = world.store.feed(cursor).await?;
        for Announced { stream, record, .. } in page.records {
            let is_publication = stream.as_str() == GATE_POLICIES
                && String::from_utf8_lossy(&record.body).contains(REFUND_TOOL);
            era += u32::from(is_publication);
            world.ledger.eras.borrow_mut().insert((stream, record.position), era);
        }
        cursor = page.next;
    }
    Ok(())
}

pub(super) async fn check(world: &World, witness: &InProcess) -> anyhow::Result<()> {
    for case in world.ledger.cases.take() {
        case.check(world, witness).await.with_context(|| format!("in {}", case.id()))?;
    }
    Ok(())
}
