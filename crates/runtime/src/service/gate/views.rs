//! What is shown of a decision beyond its own records.

use macp_policy::gate::{Decision, PolicySet, Standing};
use macp_types::gate::{DecisionEvent, Utc, View};

use super::Decisions;
use crate::{
    kernel::Session,
    log::StreamId,
    service::sessions::existing_id,
    transaction::{Error, Read, Reader, Transactions, anyone, unless_unreadable},
};

impl Decisions {
    /// The view for one of its readers.
    pub(super) async fn present(
        &self,
        decision: Decision,
        superseded: bool,
    ) -> Result<View, Error> {
        let mut policy = None;
        if decision.lacks_an_input() {
            let own = async {
                let policies = self.transactions.registry::<PolicySet>().await?;
                self.open.versions.of(&policies, decision.terms()).await
            };
            policy = unless_unreadable(Box::pin(own).await)?;
        }
        let mut view = self.open.with_temporary(decision, superseded).await?;
        if let Some((policy, _)) = policy {
            view.unavailable_inputs = policy.unavailable_inputs(&view.record.inputs);
        }
        self.add_session_end(&mut view).await.map(|()| view)
    }

    /// A decision as it stood just after the record at `position`, whoever may read it. It shows no
    /// temporary value. With it come the roles that close its reviews.
    pub(crate) async fn view_at(
        &self,
        id: &str,
        position: u64,
    ) -> Result<Option<(View, Vec<String>)>, Error> {
        let Transactions { store, modes, .. } = &*self.transactions;
        let (mut reader, mut decision) =
            (Reader::from_start(StreamId::decision(id)), None::<Decision>);
        while reader.head().position() <= position
            && let Some(entry) = reader.next(&**store).await?
            // An addendum was made together with the record before it.
            && (reader.head().position() <= position || matches!(entry.event, DecisionEvent::Addendum(_)))
        {
            reader.apply(&mut decision, &entry, modes)?;
        }
        let Some(decision) = decision else { return Ok(None) };
        let superseded = decision.is_recorded_as_superseded();
        let reviewers = decision.terms().reviewer_roles.clone();
        let mut view = decision.into_view(superseded);
        self.add_session_end(&mut view).await.map(|()| Some((view, reviewers)))
    }

    async fn add_session_end(&self, view: &mut View) -> Result<(), Error> {
        let Some(binding) = view.session.as_ref().filter(|_| Standing::of(view).is_live()) else {
            return Ok(());
        };
        let (id, end) = (existing_id(&binding.session_id)?, |read: &Read<Session>| {
            read.state()?.lifecycle().expires()
        });
        view.session_ends_utc =
            unless_unreadable(Box::pin(self.sessions.look(&id, &anyone, &end)).await)?.map(Utc);
        Ok(())
    }
}
