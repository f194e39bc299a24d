// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about the bus devices that adapters are on. */

const char *rs_device_name(struct device *dev) { return dev_name(dev); }
struct device *rs_ib_device_parent(struct ib_device *dev) { return dev->dev.parent; }
struct device *rs_dibs_device(struct dibs_dev *dev) { return &dev->dev; }
struct device *rs_dibs_parent(struct dibs_dev *dev) { return dev->dev.parent; }
bool rs_dev_is_pci(struct device *dev) { return dev_is_pci(dev); }
u16 rs_pci_vendor(struct device *dev) { return to_pci_dev(dev)->vendor; }
u16 rs_pci_device(struct device *dev) { return to_pci_dev(dev)->device; }
#if defined(CONFIG_S390) && defined(CONFIG_PCI)
u32 rs_zpci_fid(struct device *dev) { return to_zpci_dev(dev)->fid; }
u16 rs_zpci_pchid(struct device *dev) { return to_zpci_dev(dev)->pchid; }
#else
u32 rs_zpci_fid(struct device *dev) { return 0; }
u16 rs_zpci_pchid(struct device *dev) { return 0; }
#endif
bool rs_pnet_id_by_dev_port(struct device *dev, u16 port, u8 id[16])
{
#ifdef CONFIG_HAVE_PNETID
	return !pnet_id_by_dev_port(dev, port, id);
#else
	return false;
#endif
}
