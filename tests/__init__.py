"""The tests. This file keeps an installed package named ``tests`` from shadowing them."""
