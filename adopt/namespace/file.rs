// SPDX-License-Identifier: GPL-2.0

//! A sysctl in `net.smc` whose value is a list.

use super::text::{self, Draft, List};
use crate::sys::{net::Net, TextSetting, TextSysctl};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// Where a sysctl's list is kept. `None` stands for the empty list.
pub trait Setting: Send + Sync + 'static {
    type List: List;

    fn get(&self) -> Option<Arc<Self::List>>;
    /// May sleep.
    fn set(&self, list: Option<Arc<Self::List>>) -> Result;
}

/// The reads and writes of one sysctl.
#[pin_data]
pub struct File<S: Setting> {
    setting: S,
    /// The list that was last written, which the next write may continue. Writers hold this lock.
    #[pin]
    draft: Mutex<Option<Draft<S::List>>>,
}

impl<S: Setting> File<S> {
    /// Registers the sysctl `name`. Sleeps.
    pub fn register(net: &Net, name: &'static CStr, setting: S) -> Result<TextSysctl<Self>> {
        let file = pin_init!(Self {
            setting,
            draft <- new_mutex!(None),
        });
        TextSysctl::new(net, c"net/smc", name, Arc::pin_init(file, GFP_KERNEL)?)
    }

    fn copy(&self) -> Result<S::List> {
        let list = self.setting.get();
        list.map_or_else(List::empty, |list| list.copy())
    }
}

impl<S: Setting> TextSetting for File<S> {
    fn read(&self, position: u64, buffer: &mut [u8]) -> usize {
        text::read(self.setting.get().as_deref(), position, buffer)
    }

    fn write(&self, position: u64, text: &[u8]) -> Result {
        let mut last = self.draft.lock();
        let mut draft = match last.take() {
            Some(draft) if draft.continues_at(position) => draft,
            _ => Draft::new(self.copy()?, position)?,
        };
        let (list, result) = draft.append(text)?;
        if list.is_empty() {
            self.setting.set(None)?;
        } else {
            self.setting
                .set(Some(Arc::new(list, GFP_KERNEL_ACCOUNT)?))?;
        }
        *last = Some(draft);
        result
    }
}
