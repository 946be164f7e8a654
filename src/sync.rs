//! Locks that are held only for a moment.

use std::sync::{Mutex, MutexGuard};

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("nothing panics under this lock")
}
