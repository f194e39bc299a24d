// SPDX-License-Identifier: GPL-2.0

//! A queue whose nodes are allocated beforehand, so that it can grow under a spinlock.

use core::ptr::NonNull;
use kernel::prelude::*;

struct Link<T> {
    value: T,
    next: Option<NonNull<Link<T>>>,
}

/// A value with the memory that it needs to join a [`Fifo`].
pub struct Node<T>(KBox<Link<T>>);

impl<T> Node<T> {
    pub fn new(value: T) -> Result<Self> {
        Ok(Self(KBox::new(
            Link { value, next: None },
            GFP_KERNEL_ACCOUNT,
        )?))
    }

    pub fn get_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

/// A singly linked queue.
///
/// # Invariants
///
/// The links from `head` to `tail` came from `KBox::leak` and belong to the queue alone. Both are
/// `None` when it is empty.
pub struct Fifo<T> {
    head: Option<NonNull<Link<T>>>,
    tail: Option<NonNull<Link<T>>>,
}

// SAFETY: The queue owns its values, as a vector does.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            head: None,
            tail: None,
        }
    }
}

impl<T> Fifo<T> {
    pub fn push(&mut self, node: Node<T>) {
        let link = NonNull::from(KBox::leak(node.0));
        match self.tail.replace(link) {
            // SAFETY: The queue owns its links, and `&mut self` makes this access exclusive.
            Some(mut tail) => unsafe { tail.as_mut().next = Some(link) },
            None => self.head = Some(link),
        }
    }

    pub fn pop(&mut self) -> Option<Node<T>> {
        // SAFETY: The head came from `KBox::leak`, and leaves the queue here.
        let mut link = unsafe { KBox::from_raw(self.head?.as_ptr()) };
        self.head = link.next.take();
        if self.head.is_none() {
            self.tail = None;
        }
        Some(Node(link))
    }

    /// Returns the first value, and whether it is the last too.
    pub fn first_mut(&mut self) -> Option<(&mut T, bool)> {
        // SAFETY: The queue owns its links, and `&mut self` makes this access exclusive.
        let Link { value, next } = unsafe { self.head?.as_mut() };
        Some((value, next.is_none()))
    }

    pub fn last_mut(&mut self) -> Option<&mut T> {
        // SAFETY: The queue owns its links, and `&mut self` makes this access exclusive.
        Some(unsafe { &mut self.tail?.as_mut().value })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        // SAFETY: The queue owns its links, and `&self` keeps them unchanged.
        let follow = |link: Option<NonNull<Link<T>>>| link.map(|link| unsafe { link.as_ref() });
        core::iter::successors(follow(self.head), move |link| follow(link.next))
            .map(|link| &link.value)
    }

    pub fn nth_mut(&mut self, index: usize) -> Option<&mut T> {
        let mut link = self.head?;
        for _ in 0..index {
            // SAFETY: The queue owns its links.
            link = unsafe { link.as_ref() }.next?;
        }
        // SAFETY: The queue owns its links, and `&mut self` makes this access exclusive.
        Some(unsafe { &mut link.as_mut().value })
    }
}

impl<T> Drop for Fifo<T> {
    #[inline]
    fn drop(&mut self) {
        while self.head.is_some() {
            self.pop();
        }
    }
}
