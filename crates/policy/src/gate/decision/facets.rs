//! What a decision is found by. Its index and the check of each match both come from here.

use macp_types::gate::Facet;

use super::Decision;

impl Decision {
    /// The values that it has from the start.
    pub fn fixed_facets(&self) -> impl Iterator<Item = (Facet, &str)> {
        let (terms, action) = (&self.terms, &self.terms.action);
        let single = [
            (Facet::Requester, &*terms.requester.sender),
            (Facet::Person, &*terms.requester.person),
            (Facet::Tenant, action.tenant_ref.as_str()),
            (Facet::Tool, action.tool_ref.as_str()),
            (Facet::Resource, action.resource.as_str()),
            (Facet::Policy, terms.record.policy_id.as_str()),
        ];
        let reasons = terms.record.reason_codes.iter();
        single.into_iter().chain(reasons.map(|code| (Facet::Reason, code.as_str())))
    }

    /// The values that later entries can add.
    pub fn later_facets(&self) -> impl Iterator<Item = (Facet, &str)> {
        let deeds = self.approvals.iter().chain(&self.rejection);
        let overrider = self.terms.overrides.iter().map(|made| &made.by);
        let approvers = deeds.filter_map(|deed| deed.by.as_ref()).chain(overrider);
        let names = approvers.flat_map(|actor| [&*actor.sender, &*actor.person]);
        let observed = self.addendum.would_be.iter().flat_map(|would_be| &would_be.reason_codes);
        let reasons = observed.map(|code| (Facet::Reason, code.as_str()));
        names.map(|name| (Facet::Approver, name)).chain(reasons)
    }

    pub fn has_facet(&self, facet: Facet, value: &str) -> bool {
        self.fixed_facets().chain(self.later_facets()).any(|own| own == (facet, value))
    }
}
