"""Learning, in stages: features -> encoding -> counts -> split search -> growth -> pruning."""
