use macp_types::gate::{Actor, PolicyScope};

/// What a verified credential says of its holder. Nothing in a request adds to it.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub actor: &'a Actor,
    pub roles: &'a [String],
    /// `*` is all.
    pub tenants: &'a [String],
    /// Redeems decisions that others requested.
    pub is_executor: bool,
    pub is_observer: bool,
}

impl Caller<'_> {
    pub fn has_tenant(&self, tenant: &str) -> bool {
        PolicyScope::matches(self.tenants, tenant)
    }

    /// Whether the caller reads every decision of its tenants, and not only those that it has a part in.
    pub fn reads_all(&self) -> bool {
        self.is_executor || self.is_observer
    }

    /// Whether the caller has a tenant that `scope` covers.
    pub fn shares_tenant_with(&self, scope: &PolicyScope) -> bool {
        super::scope::intersect(self.tenants, &scope.tenant_refs)
    }

    /// Those of `wanted` that the caller holds, in their order.
    pub(super) fn roles_among(
        &self,
        wanted: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<String> {
        let held = wanted
            .into_iter()
            .filter_map(|role| self.roles.iter().find(|held| *held == role.as_ref()));
        held.cloned().collect()
    }
}
