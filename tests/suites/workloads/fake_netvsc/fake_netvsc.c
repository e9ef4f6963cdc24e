// SPDX-License-Identifier: GPL-2.0
/*
 * A master for eth0 in the manner of netvsc, which needs Hyper-V. It has its slave's MAC address
 * and passes frames through, is no bond or bridge, and keeps its carrier when the slave loses it.
 */
#include <linux/etherdevice.h>
#include <linux/module.h>
#include <linux/rtnetlink.h>

static struct net_device *master, *slave;

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *netdev)
{
	skb->dev = slave;
	dev_queue_xmit(skb);
	return NETDEV_TX_OK;
}

static rx_handler_result_t receive(struct sk_buff **skb)
{
	*skb = skb_share_check(*skb, GFP_ATOMIC);
	if (!*skb)
		return RX_HANDLER_CONSUMED;
	(*skb)->dev = master;
	return RX_HANDLER_ANOTHER;
}

static int add_slave(struct net_device *netdev, struct net_device *new,
		     struct netlink_ext_ack *extack)
{
	int error = slave ? -EBUSY : netdev_rx_handler_register(new, receive, NULL);

	if (error)
		return error;
	slave = new;
	eth_hw_addr_inherit(master, slave);
	error = netdev_master_upper_dev_link(slave, master, NULL, NULL, extack);
	if (error) {
		netdev_rx_handler_unregister(slave);
		slave = NULL;
	}
	return error;
}

static int del_slave(struct net_device *netdev, struct net_device *old)
{
	/* Nothing is sent without a slave. */
	dev_close(master);
	netdev_rx_handler_unregister(slave);
	netdev_upper_dev_unlink(slave, master);
	slave = NULL;
	return 0;
}

static int open(struct net_device *netdev)
{
	return slave ? 0 : -ENODEV;
}

static const struct net_device_ops ops = {
	.ndo_open = open,
	.ndo_start_xmit = transmit,
	.ndo_add_slave = add_slave,
	.ndo_del_slave = del_slave,
};

static int __init fake_netvsc_init(void)
{
	int error;

	master = alloc_netdev(0, "netvsc0", NET_NAME_PREDICTABLE, ether_setup);
	if (!master)
		return -ENOMEM;
	master->netdev_ops = &ops;
	master->needs_free_netdev = true;
	master->priv_flags |= IFF_NO_QUEUE;
	error = register_netdev(master);
	if (error)
		free_netdev(master);
	return error;
}

static void __exit fake_netvsc_exit(void)
{
	rtnl_lock();
	if (slave)
		del_slave(master, slave);
	unregister_netdevice(master);
	rtnl_unlock();
}

module_init(fake_netvsc_init);
module_exit(fake_netvsc_exit);
MODULE_DESCRIPTION("A master netdev like netvsc");
MODULE_LICENSE("GPL");
