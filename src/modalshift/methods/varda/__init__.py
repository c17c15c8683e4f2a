"""VarDA (Wu and Zhuang, IEEE TMI 2021): a VAE for each domain, and a distance between them."""
