"""`vae-trees`: the first paper's boosted trees, on β-VAE features and handcrafted descriptors."""
