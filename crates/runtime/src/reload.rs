//! Settings that follow their files while the server runs.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::RwLock;

use crate::files;

/// Contents are compared, not times, which also catches a swapped symbolic link.
const POLL: Duration = Duration::from_millis(500);

pub(crate) struct Reloading<T>(Arc<RwLock<Arc<T>>>);

impl<T: Send + Sync + 'static> Reloading<T> {
    pub(crate) fn fixed(value: T) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(value))))
    }

    /// Each path comes with the setting that names it. A bad change is logged, and the old value stays.
    pub(crate) fn from_files<const N: usize>(
        paths: [(&'static str, PathBuf); N],
        parse: fn(&[String; N]) -> anyhow::Result<T>,
    ) -> anyhow::Result<Self> {
        let settings = paths.each_ref().map(|(setting, _)| *setting).join(" and ");
        let read = move || {
            let mut texts = [const { String::new() }; N];
            for (text, (setting, path)) in texts.iter_mut().zip(&paths) {
                *text = files::read_text(path).map_err(|error| format!("{setting}: {error:#}"))?;
            }
            Ok::<_, String>(texts)
        };
        let mut seen = read();
        let first =
            parse(&seen.clone().map_err(anyhow::Error::msg)?).with_context(|| settings.clone())?;
        let reloading = Self::fixed(first);

        let shared = Arc::downgrade(&reloading.0);
        std::thread::Builder::new().name("reload".into()).spawn(move || {
            while let Some(current) = shared.upgrade() {
                let now = read();
                if now != seen {
                    match now.clone().and_then(|texts| {
                        parse(&texts).map_err(|error| format!("{settings}: {error:#}"))
                    }) {
                        Ok(value) => {
                            *current.write() = Arc::new(value);
                            tracing::info!("reloaded {settings}");
                        }
                        Err(error) => tracing::error!(
                            "a change was not loaded, so the old contents still hold: {error}"
                        ),
                    }
                    seen = now;
                }
                drop(current);
                std::thread::sleep(POLL);
            }
        })?;
        Ok(reloading)
    }

    pub(crate) fn current(&self) -> Arc<T> {
        self.0.read().clone()
    }
}
