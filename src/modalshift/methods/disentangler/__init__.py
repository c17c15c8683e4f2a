"""The multi-domain disentangler of Jiang and Veeraraghavan (2020)."""
