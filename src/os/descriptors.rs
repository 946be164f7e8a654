//! Passing a lifeline over a Unix socket.

use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    io::{Errno, Result},
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg,
        sendmsg, socketpair,
    },
};

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

/// Linux limits the descriptors in all of a user's sockets. Past that, the message goes without
/// the lifeline, and a byte is written to the lifeline, which makes the node ignore its close.
pub fn send(socket: impl AsFd, bytes: &[u8], lifeline: Option<&OwnedFd>) -> Result<()> {
    match (send_with(&socket, bytes, lifeline), lifeline) {
        (Err(Errno::TOOMANYREFS), Some(lifeline)) => match send_with(lifeline, &[0], None) {
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => send_with(socket, bytes, None),
            Err(error) => Err(error),
        },
        (outcome, _) => outcome,
    }
}

/// A socket pair that keeps the lifeline open for as long as its second end is. Whoever has that
/// can let go of the lifeline, but cannot shut it down for all.
pub fn wrap(lifeline: Option<&OwnedFd>) -> Result<(OwnedFd, OwnedFd)> {
    let ends = socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    if lifeline.is_some() {
        send(&ends.0, &[0], lifeline)?;
    }
    Ok(ends)
}

fn send_with(socket: impl AsFd, bytes: &[u8], passed: Option<&OwnedFd>) -> Result<()> {
    let (mut space, passed) = ([MaybeUninit::uninit(); SPACE], passed.map(AsFd::as_fd));
    let mut control = SendAncillaryBuffer::new(&mut space);
    if passed.is_some() && !control.push(SendAncillaryMessage::ScmRights(passed.as_slice())) {
        return Err(Errno::NOBUFS);
    }
    sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Gives how many bytes came. Fails if a descriptor was sent that this process had no room for.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message =
        recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE);
    }
    let passed = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((message.bytes, passed))
}
