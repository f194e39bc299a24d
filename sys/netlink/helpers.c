// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about netlink. */

struct sk_buff *rs_nlmsg_new(void) { return nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL); }
void rs_nlmsg_free(struct sk_buff *skb) { nlmsg_free(skb); }
bool rs_nlmsg_is_empty(struct sk_buff *skb) { return !skb->len; }
void *rs_nlmsg_put(struct sk_buff *skb, u32 port, u32 sequence, u16 type, int len, u16 flags) { struct nlmsghdr *header = nlmsg_put(skb, port, sequence, type, len, flags); return header ? nlmsg_data(header) : NULL; }
const void *rs_nlmsg_data(const struct nlmsghdr *header) { return nlmsg_data(header); }
size_t rs_nlmsg_len(const struct nlmsghdr *header) { return nlmsg_len(header); }
const void *rs_nla_data(struct nlattr *attribute) { return nla_data(attribute); }
u16 rs_nla_len(struct nlattr *attribute) { return nla_len(attribute); }
const struct nlmsghdr *rs_dump_request(struct netlink_callback *dump) { return dump->nlh; }
u32 rs_dump_port(struct netlink_callback *dump) { return NETLINK_CB(dump->skb).portid; }
struct net *rs_dump_net(struct netlink_callback *dump) { return sock_net(dump->skb->sk); }
u32 rs_dump_sk_uid(struct netlink_callback *dump, struct sock *sk) { return from_kuid_munged(sk_user_ns(NETLINK_CB(dump->skb).sk), sk_uid(sk)); }
int rs_netlink_dump_start(struct sk_buff *skb, struct nlmsghdr *header, struct netlink_dump_control *control) { return netlink_dump_start(sock_net(skb->sk)->diag_nlsk, skb, header, control); }
void **rs_dump_state(struct netlink_callback *dump) { return (void **)dump->ctx; }
const struct genl_info *rs_genl_info_dump(struct netlink_callback *dump) { return genl_info_dump(dump); }
const struct nlmsghdr *rs_genl_request(const struct genl_info *info) { return info->nlhdr; }
u32 rs_genl_port(const struct genl_info *info) { return info->snd_portid; }
struct net *rs_genl_info_net(const struct genl_info *info) { return genl_info_net(info); }
u8 rs_genl_command(const struct genl_info *info) { return info->genlhdr->cmd; }
struct nlattr *rs_genl_attribute(const struct genl_info *info, u32 type) { return info->attrs ? info->attrs[type] : NULL; }
void rs_genl_set_err_msg(const struct genl_info *info, const char *why) { if (info->extack) info->extack->_msg = why; }
int rs_genlmsg_reply(struct sk_buff *skb, struct genl_info *info) { return genlmsg_reply(skb, info); }
