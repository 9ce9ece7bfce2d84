"""Recipes for one numeric feature each, which evaluate, print, save and export themselves."""
