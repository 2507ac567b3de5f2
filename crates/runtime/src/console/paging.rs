//! Paging both ways, over listings whose tokens lead only forward. A page's address holds the
//! tokens that led to it, so the way back is to drop the last.

use url::form_urlencoded::Serializer;

use super::visit::Visit;

const SEPARATOR: &str = "_";
/// From further on than this, the way back ends with a jump to the first page.
const MAX_TOKENS: usize = 40;

/// The queries of the pages beside this one.
#[derive(Default)]
pub(super) struct Pager {
    pub(super) previous: Option<String>,
    pub(super) next: Option<String>,
}

impl Visit {
    /// It is empty for the first page.
    pub(super) fn page_token(&self) -> String {
        self.field("page").rsplit(SEPARATOR).next().unwrap_or_default().to_owned()
    }

    pub(super) fn pager(&self, next_token: &str) -> Pager {
        let mut trail: Vec<_> =
            self.field("page").split(SEPARATOR).filter(|token| !token.is_empty()).collect();
        let query = |tokens: &[&str]| {
            let kept = tokens.rchunks(MAX_TOKENS).next().map(|last| ("page", last.join(SEPARATOR)));
            Serializer::for_suffix(self.search(), 0).extend_pairs(kept).finish()
        };
        let previous = trail.split_last().map(|(_, earlier)| query(earlier));
        trail.push(next_token);
        Pager { previous, next: (!next_token.is_empty()).then(|| query(&trail)) }
    }
}
